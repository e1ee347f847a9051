import type { ComponentChildren, VNode } from 'preact';

export interface Column<Row> {
  readonly title: string;
  /** `main` takes the spare width. `actions` and `select` have no visible title. */
  readonly kind?: 'main' | 'number' | 'actions' | 'select';
  readonly cell: (row: Row) => ComponentChildren;
}

interface TableProps<Row> {
  readonly rows: readonly Row[];
  readonly keyOf: (row: Row, index: number) => string;
  readonly columns: readonly (Column<Row> | false)[];
}

/** At a phone's width, each row becomes a block in which the cells carry their column's title. */
export function Table<Row>({ rows, keyOf, columns }: TableProps<Row>): VNode {
  const shown = columns.filter((column) => column !== false);
  return (
    <table>
      <thead>
        <tr>
          {shown.map(({ title, kind }) => (
            <th key={title} scope="col" data-kind={kind}>
              <span class={kind === 'actions' || kind === 'select' ? 'unseen' : undefined}>{title}</span>
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row, index) => (
          <tr key={keyOf(row, index)}>
            {shown.map(({ title, kind, cell }) => (
              <td key={title} data-kind={kind} data-title={title}>
                {cell(row)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}
