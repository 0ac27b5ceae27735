// Commands for a POSIX shell.

let broker = null;

/** Notes how the gateway reaches its broker. A client is not told, and gives nothing. */
export function setBroker(described) {
  broker = described ?? null;
}

/** A jetinfer command, made to reach this mesh. A key comes from $KEY, and stays off the command line, where others could see it. */
export function aimed(command) {
  if (!broker) return command;
  // A broker that listens on every address shares the gateway's host.
  const url = broker.url.replace(/\/\/(0\.0\.0\.0|\[::\])(?=:)/, `//${location.hostname}`);
  const flags = Object.entries(broker.flags ?? {}).map(([flag, value]) => ` --${flag} ${quote(value)}`).join('');
  // What follows `--` is never a flag.
  const adding = (more) => command.replace(/ -- |$/, (end) => more + end);
  if (!broker.needs_key) return adding(` --nats ${quote(url)}${flags}`);
  const signed = url.split(',').map((server) => server.match(/^(\w+:\/\/)?(.*)$/)).map(([, scheme = 'nats://', host]) => `${quote(scheme)}"$KEY"@${quote(host)}`);
  return `JETINFER_NATS=${signed.join(',')} ${adding(flags)}`;
}

/** A terminal would act on a pasted control character, even between quotes, so those are spelled out. */
export function quote(word) {
  if (/^[\w@=:/.-]+$/.test(word)) return word;
  const spelled = (control) => `'"$(printf '\\${control.charCodeAt(0).toString(8).padStart(3, '0')}')"'`;
  return `'${word.replaceAll("'", "'\\''").replace(/[\x01-\x09\x0b-\x1f\x7f]/g, spelled)}'`;
}
