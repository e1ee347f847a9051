import { Document, isMap, isScalar, Scalar, visit } from 'yaml';
import type { TopologyConfig } from '../../config/rabbit-config.js';

/** Writes a complete configuration file, escaped so that loading it reproduces every name and value exactly. */
export function toYaml(topology: TopologyConfig): string {
  const document = new Document(topology, { aliasDuplicateObjects: false });
  visit(document, {
    Scalar(role, node) {
      if (typeof node.value !== 'string') return;
      // The CLI prints control characters as `\uNNNN`, which YAML only decodes inside double quotes.
      if (!/^\w[\w.*-]*$/.test(node.value)) node.type = Scalar.QUOTE_DOUBLE;
      // Escape `${` in values only, because the loader does not substitute environment variables in keys.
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
