// One call, as the browser sends it and as a curl command. values are those of Field and TypedField.

import { hasKey } from '../lib/key.js';
import { quote } from '../lib/shell.js';

/** A longer value is read from a file, since systems limit the length of a command and of each of its words. */
const LONGEST_INLINE = 4000;

/** Whether two readings of a form, each with `values`, `query` and `problems`, send the same. Files are the same only if they were picked together. */
export function sameRequest(a, b) {
  const plain = ({ values, query, problems }) => JSON.stringify([values, query, [...problems]]);
  return a === b || (plain(a) === plain(b) && a.values.every(({ files }, index) => files === b.values[index].files));
}

/** The query for lines of NAME=VALUE. It throws if a line is something else. */
export function parameterQuery(text) {
  return Object.fromEntries(text.split('\n').filter((line) => line.trim()).map((line) => {
    const [, name, value] = line.match(/^\s*([^=\s][^=]*?)\s*=\s*(.*?)\s*$/) ?? [];
    if (!name) throw new Error(`“${line.slice(0, 40)}” is not NAME=VALUE.`);
    return [`param.${name}`, value || '""'];
  }));
}

const hasFiles = (values) => values.some(({ files }) => files);

const isForm = (values) => hasFiles(values) && !values.some(({ noForm }) => noForm);

// The JSON body as texts, with a File wherever its base64 belongs.
function jsonPieces(values) {
  const separated = (items) => items.flatMap((item, index) => (index > 0 ? [', ', ...item] : item));
  const upload = (file) => [`{"filename": ${JSON.stringify(file.name)}, "b64": "`, file, '"}'];
  const pieces = ({ files, list, text, json }) => {
    if (!files) return [json ?? JSON.stringify(text)];
    return list ? ['[', ...separated(files.map(upload)), ']'] : upload(files[0]);
  };
  return ['{', ...separated(values.map((value) => [`${JSON.stringify(value.name)}: `, ...pieces(value)])), '}'];
}

const base64 = (file) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  reader.onload = () => resolve(reader.result.replace(/^data:(.*,)?/, ''));
  reader.onerror = () => reject(reader.error);
  reader.readAsDataURL(file);
});

export async function body(values) {
  if (!isForm(values)) return (await Promise.all(jsonPieces(values).map((piece) => (piece instanceof File ? base64(piece) : piece)))).join('');
  const form = new FormData();
  for (const { name, files, text, json } of values) {
    // A form changes the line ends of a string, and leaves those of a blob alone.
    for (const part of files ?? [new Blob([text ?? json])]) form.append(name, part);
  }
  return form;
}

/**
 * A `line` for a POSIX shell, and the `attachments` that it reads, each with a name and a text.
 * It is to be run in the folder of those and of the picked files, and takes the key from $KEY.
 */
export function curl(url, values, streaming) {
  const attachments = [];
  const attach = (text, suffix) => {
    if (text.length <= LONGEST_INLINE) return null;
    attachments.push({ name: `request-${checksum(text)}.${suffix}`, text });
    return attachments.at(-1).name;
  };
  const piped = hasFiles(values) && !isForm(values);
  const data = isForm(values) ? values.flatMap((value) => formOptions(value, attach)) : [piped ? '-d @-' : jsonOption(jsonPieces(values).join(''), attach)];
  const headers = [hasKey() && '-H "Authorization: Bearer $KEY"', streaming && "-N -H 'Accept: text/event-stream'"].filter(Boolean);
  const command = [`curl ${url.href.includes('[') ? '-g ' : ''}${quote(url.href)}`, ...headers, ...data].join(' \\\n  ');
  return { line: piped ? `${printed(jsonPieces(values), attach)} |\n${command}` : command, attachments };
}

// A name follows from the content, so a command never reads a file that was saved for an earlier one.
function checksum(text) {
  let sum = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) sum = Math.imul(sum ^ text.charCodeAt(i), 0x01000193);
  return (sum >>> 0).toString(16).padStart(8, '0');
}

function jsonOption(json, attach) {
  const attached = attach(json, 'json');
  return `-d ${attached ? `@${attached}` : quote(json)}`;
}

// curl -d drops the line breaks that base64 adds.
function printed(pieces, attach) {
  const readers = pieces.map((piece) => {
    const attached = typeof piece === 'string' && attach(piece, 'json');
    return piece instanceof File ? `"$(base64 < ${quote(`./${piece.name}`)})"` : attached && `"$(cat ${attached})"`;
  });
  const format = pieces.map((piece, index) => (readers[index] ? '%s' : piece.replace(/[%\\]/g, '$&$&'))).join('');
  return ['printf', quote(format), ...readers.filter(Boolean)].join(' ');
}

// -F would read a file for a text that starts with @ or <, and gives ; and , in a file's name a meaning.
function formOptions({ name, files, text, json }, attach) {
  if (!files) {
    const attached = attach(text ?? json, 'txt');
    return [attached ? `-F ${quote(`${name}=<${attached}`)}` : `--form-string ${quote(`${name}=${text ?? json}`)}`];
  }
  return files.map((file) => {
    const path = /^\w[\w.-]*$/.test(file.name) ? file.name : `"./${file.name.replace(/["\\]/g, '\\$&')}"`;
    return `-F ${quote(`${name}=@${path}`)}`;
  });
}
