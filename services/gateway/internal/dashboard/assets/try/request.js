// One call, as the browser sends it and as a curl command. values are those of Field and TypedField.

import { hasKey } from '../lib/key.js';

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

/** A command for a POSIX shell, to be run in the folder of the files. It takes the key from $KEY. */
export function curl(url, values, streaming) {
  const piped = hasFiles(values) && !isForm(values);
  const data = isForm(values) ? values.flatMap(formOptions) : [piped ? '-d @-' : `-d ${quote(jsonPieces(values).join(''))}`];
  const headers = [hasKey() && '-H "Authorization: Bearer $KEY"', streaming && "-N -H 'Accept: text/event-stream'"].filter(Boolean);
  const command = [`curl ${url.href.includes('[') ? '-g ' : ''}${quote(url.href)}`, ...headers, ...data].join(' \\\n  ');
  return piped ? `${printed(jsonPieces(values))} |\n${command}` : command;
}

// curl -d drops the line breaks that base64 adds.
function printed(pieces) {
  const format = pieces.map((piece) => (piece instanceof File ? '%s' : piece.replace(/[%\\]/g, '$&$&'))).join('');
  const files = pieces.filter((piece) => piece instanceof File).map((file) => `"$(base64 < ${quote(`./${file.name}`)})"`);
  return ['printf', quote(format), ...files].join(' ');
}

// -F would read a file for a text that starts with @ or <, and gives ; and , in a file's name a meaning.
function formOptions({ name, files, text, json }) {
  if (!files) return [`--form-string ${quote(`${name}=${text ?? json}`)}`];
  return files.map((file) => {
    const path = /^\w[\w.-]*$/.test(file.name) ? file.name : `"./${file.name.replace(/["\\]/g, '\\$&')}"`;
    return `-F ${quote(`${name}=@${path}`)}`;
  });
}

// A terminal would act on a pasted control character, even between quotes.
function quote(word) {
  if (/^[\w@=:/.-]+$/.test(word)) return word;
  const spelled = (control) => `'"$(printf '\\${control.charCodeAt(0).toString(8).padStart(3, '0')}')"'`;
  return `'${word.replaceAll("'", "'\\''").replace(/[\x01-\x09\x0b-\x1f\x7f]/g, spelled)}'`;
}
