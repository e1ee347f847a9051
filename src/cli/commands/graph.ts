import { Option } from 'commander';
import { buildDiagram } from '../../topology/diagram.js';
import { ExitCode, type WarrenCommand } from '../command.js';
import { toDot, toMermaid } from '../graph/diagram-formats.js';

export const graph: WarrenCommand<{ format: 'mermaid' | 'dot' }> = {
  usage: 'graph',
  summary: 'draw the topology as Mermaid or DOT, offline',
  options: [new Option('--format <format>', 'output format').choices(['mermaid', 'dot']).default('mermaid')],
  examples: ['warren graph', 'warren graph --format dot | dot -Tsvg > topology.svg'],

  run(context): ExitCode {
    const { options, terminal } = context;
    const diagram = buildDiagram(context.loadPlan({ offline: true }).routing);
    terminal.document(options.format === 'dot' ? toDot(diagram) : toMermaid(diagram));
    terminal.json(diagram);
    return ExitCode.ok;
  },
};
