import { Document, isMap, isScalar, Scalar, visit } from 'yaml';
import type { TopologyConfig } from '../../config/rabbit-config.js';

/** A whole configuration file, from which the loader reads every name and value as it is here. */
export function toYaml(topology: TopologyConfig): string {
  const document = new Document(topology, { aliasDuplicateObjects: false });
  visit(document, {
    Scalar(role, node) {
      if (typeof node.value !== 'string') return;
      // In double quotes, what the terminal escapes reads back as it was.
      if (!/^\w[\w.*-]*$/.test(node.value)) node.type = Scalar.QUOTE_DOUBLE;
      // Variables are replaced in values, and not in keys.
      if (role !== 'key') node.value = node.value.replaceAll('${', () => '$${');
    },
    Seq(_, node) {
      node.flow = node.items.length <= 4 && node.items.every(isScalar);
      for (const item of node.items) if (isMap(item)) item.flow = JSON.stringify(item).length < 90;
    },
  });
  const body = document.toString({ lineWidth: 0, doubleQuotedAsJSON: true });
  return `connection:\n  url: \${RABBITMQ_URL}\n${body}`;
}
