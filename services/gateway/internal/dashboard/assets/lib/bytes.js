// What the BYTES of an answer hold. An element is text, or a file: {b64, content_type?}.

/** How the base64 of PNG, JPEG, GIF and WebP files begins. */
const PICTURES = [[/^iVBORw0KGgo/, 'image/png'], [/^\/9j\//, 'image/jpeg'], [/^R0lGOD/, 'image/gif'], [/^UklGR.{7}RUJQ/, 'image/webp']];
/** Subtypes that are not the usual ending of their files. */
const SUFFIXES = new Map([
  ['jpeg', 'jpg'], ['plain', 'txt'], ['markdown', 'md'], ['tab-separated-values', 'tsv'], ['quicktime', 'mov'], ['matroska', 'mkv'], ['wave', 'wav'],
  ['gzip', 'gz'], ['ndjson', 'jsonl'], ['dicom', 'dcm'], ['gltf-binary', 'glb'], ['subrip', 'srt'], ['vnd.apache.parquet', 'parquet'],
  ['vnd.openxmlformats-officedocument.spreadsheetml.sheet', 'xlsx'], ['vnd.openxmlformats-officedocument.wordprocessingml.document', 'docx'],
]);

export const isFile = (value) => typeof value?.b64 === 'string' && Object.keys(value).every((key) => key === 'b64' || key === 'content_type');

/** A content type without its parameters, or empty. */
export const mediaType = (contentType) => String(contentType ?? '').split(';')[0].trim().toLowerCase();

/** The type of an element of an output that declares a type, or ''. A picture's first bytes outrank what is said of it. */
export const typeOf = (element, declared) => PICTURES.find(([start]) => start.test(element.b64 ?? ''))?.[1] ?? (mediaType(element.content_type) || declared);

export function suffix(type) {
  if (type === 'audio/mpeg') return 'mp3';
  if (type === 'image/svg+xml') return 'svg';
  const subtype = type.replace(/^.*[/+](x-)?/, '');
  return SUFFIXES.get(subtype) ?? (/^[a-z\d]{2,5}$/.test(subtype) ? subtype : 'bin');
}

export const bytesOf = (element) => (isFile(element) ? Uint8Array.from(atob(element.b64), (byte) => byte.charCodeAt(0)) : new TextEncoder().encode(element));

export const sizeOf = (element) => (isFile(element) ? Math.floor((element.b64.replace(/=+$/, '').length * 3) / 4) : bytesOf(element).length);

export const dataURL = (element, type) => `data:${type}${isFile(element) ? `;base64,${element.b64}` : `,${encodeURIComponent(element)}`}`;

/**
 * Returns a function that takes an output's elements in turn. It gives the text that each adds, or null if they are not text.
 * The gateway gives an element that is not UTF-8 as a file, and so it does a token that holds half a character. Only the tokens
 * together tell which it is. A character waits for its end, unless the element is the last.
 */
export function textJoiner(declared) {
  const certain = /^text\/|[/+](json|xml)$/.test(declared);
  const decoder = new TextDecoder('utf-8', { fatal: !certain, ignoreBOM: true });
  return (element, last = false) => {
    if (typeof element !== 'string' && (!isFile(element) || (declared && !certain))) return null;
    try {
      return decoder.decode(bytesOf(element), { stream: !last });
    } catch {
      return null;
    }
  };
}

/** Whether all elements of an output are one text together. */
export function areText(elements, declared) {
  const join = textJoiner(declared);
  return elements.every((element, index) => join(element, index === elements.length - 1) !== null);
}
