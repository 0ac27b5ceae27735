// Which of an ensemble's steps feed which.

/**
 * Returns nodes in an order in which each comes after its sources. A node has an id, a kind (inputs, model, combine or
 * outputs), a rank, and `sources`: the nodes that it reads, each marked `conditional` if only its `when` does.
 */
export function topology(model) {
  const inputs = { id: '/inputs', kind: 'inputs', names: (model.inputs ?? []).map(({ name }) => name), sources: [] };
  const outputs = { id: '/outputs', kind: 'outputs', names: model.outputs.map(({ name }) => name) };
  const steps = new Map(model.steps.map((step) => [step.name, { id: step.name, kind: step.combine ? 'combine' : 'model', step }]));
  const origin = (source) => (source === inputs.id || inputs.names.includes(source) ? inputs : steps.get(source) ?? steps.get(source.split('.')[0]));
  const connect = (node, sources, conditions = []) => {
    const data = new Set(sources.map(origin));
    node.sources = [...new Set([...data, ...conditions])].filter((from) => from && from !== node).map((from) => ({ from, conditional: !data.has(from) }));
  };
  for (const node of steps.values()) {
    const { inputs: bound, of: members, when } = node.step;
    connect(node, members ?? Object.values(bound ?? {}), namesIn(when ?? '').map((name) => steps.get(name)));
  }
  connect(outputs, Object.values(model.from ?? {}));

  inputs.rank = 0;
  outputs.rank = Math.max(...[...steps.values()].map(rank)) + 1;
  const nodes = [inputs, ...steps.values(), outputs].sort((a, b) => a.rank - b.rank);
  for (const node of nodes) node.sources = node.sources.filter(({ from }) => from.rank < node.rank);
  return nodes;
}

function rank(node) {
  if (node.rank === undefined) {
    node.rank = 1; // Ends the search if a word in a condition was mistaken for a later step.
    node.rank = Math.max(0, ...node.sources.map(({ from }) => rank(from))) + 1;
  }
  return node.rank;
}

// The steps that a condition may read: steps["a"], steps.a, a.output and a["output"]. Text in quotes is passed over.
function namesIn(condition) {
  const reference = /\bsteps\[\s*["']([^"']+)["']\s*\]|\bsteps\.(\w+)|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?<![\w.])(\w+)(?=[.[])/g;
  return [...condition.matchAll(reference)].map((match) => match[1] ?? match[2] ?? match[3]);
}
