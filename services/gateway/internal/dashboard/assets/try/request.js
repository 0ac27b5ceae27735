// One call, as the browser sends it and as a curl command. values are those of Field.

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

const jsonBody = (values) => `{${values.map(({ name, text, json }) => `${JSON.stringify(name)}: ${json ?? JSON.stringify(text)}`).join(', ')}}`;

export function body(values) {
  if (!hasFiles(values)) return jsonBody(values);
  const form = new FormData();
  for (const { name, files, text, json } of values) {
    // A form changes the line ends of a string, and leaves those of a blob alone.
    for (const part of files ?? [new Blob([text ?? json])]) form.append(name, part);
  }
  return form;
}

/** A command for a POSIX shell, to be run in the folder of the files. It takes the key from $KEY. */
export function curl(url, values, streaming) {
  const data = hasFiles(values) ? values.flatMap(formOptions) : [`-d ${quote(jsonBody(values))}`];
  const headers = [hasKey() && '-H "Authorization: Bearer $KEY"', streaming && "-N -H 'Accept: text/event-stream'"].filter(Boolean);
  return [`curl ${url.href.includes('[') ? '-g ' : ''}${quote(url.href)}`, ...headers, ...data].join(' \\\n  ');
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
