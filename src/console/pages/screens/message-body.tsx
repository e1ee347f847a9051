import type { VNode } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Body, EditedBody, MessageAddress, MessageDetail } from '../../api-types.js';
import { bytes } from '../format.js';
import { call, settings } from '../server.js';
import type { Action } from '../ui/action-dialog.js';
import { Code } from '../ui/code.js';
import { Card, Notice } from '../ui/layout.js';

const EXTENSIONS = { json: 'json', text: 'txt', binary: 'bin', hidden: '' };

interface BodyProps {
  readonly address: MessageAddress;
  readonly message: MessageDetail;
  readonly onEdit: (action: Omit<Action, 'after'>) => void;
}

export function BodyCard(props: BodyProps): VNode {
  const { body } = props.message;
  const [isEditing, setEditing] = useState(false);
  const [download, setDownload] = useState<{ error?: string; isRunning?: boolean }>({});
  const save = (): void => {
    setDownload({ isRunning: true });
    saveBody(props.address, body).then(
      () => setDownload({}),
      (error: Error) => setDownload({ error: error.message }),
    );
  };
  const notes = [
    body.note,
    body.isCut && 'This shows only the start. Download the body to see all of it.',
    body.isRedacted && 'Some values are redacted. Those that you do not change keep their real values.',
  ];
  const actions = body.format !== 'hidden' && (
    <>
      <button disabled={download.isRunning} onClick={save}>
        {download.isRunning ? 'Downloading…' : 'Download'}
      </button>
      {!settings.readOnly && !isEditing && (
        <button class="primary" onClick={() => setEditing(true)}>
          Edit and replay
        </button>
      )}
    </>
  );
  return (
    <Card title={`Body, ${bytes(body.size)}`} actions={actions}>
      {download.error && (
        <Notice level="critical" title="The download failed">
          {download.error}
        </Notice>
      )}
      {isEditing ? (
        <Editor {...props} onCancel={() => setEditing(false)} />
      ) : (
        body.text && <Code label="Body" {...body} />
      )}
      {notes.map(
        (note) =>
          note && (
            <p key={note} class="card-foot muted">
              {note}
            </p>
          ),
      )}
    </Card>
  );
}

/** A body that is binary, or too large to show, is replaced by a file. */
function Editor({ address, message, onEdit, onCancel }: BodyProps & { onCancel: () => void }): VNode {
  const { body, routingKey } = message;
  const form = useRef<HTMLFormElement>(null);
  const [text, setText] = useState(body.text);
  const needsFile = body.isCut || body.format === 'binary';
  const problem = body.format === 'json' && !needsFile ? findJsonProblem(text) : undefined;
  useLayoutEffect(() => form.current!.querySelector<HTMLElement>('textarea, input')!.focus(), []);

  const submit = (event: Event): void => {
    event.preventDefault();
    const file = new FormData(form.current!).get('file') as File | null;
    onEdit({
      title: 'Replay the edited message?',
      confirm: 'Replay',
      body: (
        <p>
          It goes to <strong>{address.queue}</strong> alone, with the routing key <code>{routingKey}</code>{' '}
          and a new id that names the old one. The original is removed once the broker has confirmed the new
          message.{' '}
          {settings.isCli
            ? 'warren ui has no handlers, so no schema checks it first.'
            : 'If a handler in this app has a schema for it, that is checked first.'}
        </p>
      ),
      async run({ onUpdate }) {
        const edited: EditedBody = file ? { base64: await readAsBase64(file) } : { text };
        const { messageId } = await call(
          'edit',
          { ...address, ...edited, isDecoded: body.isDecoded },
          { onUpdate },
        );
        return { level: 'good', title: 'Replayed the edited message', detail: `Its id is ${messageId}.` };
      },
    });
  };
  return (
    <form ref={form} class="editor" onSubmit={submit}>
      {needsFile ? (
        <label>
          Download the body, change it, and choose the file
          <input type="file" name="file" required />
        </label>
      ) : (
        <textarea
          aria-label="New body"
          aria-invalid={problem !== undefined}
          spellcheck={false}
          rows={Math.min(Math.max(body.text.split('\n').length + 1, 8), 24)}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
        />
      )}
      <p class="problem" role="status">
        {problem}
      </p>
      <div class="actions">
        <button type="button" onClick={onCancel}>
          Cancel
        </button>
        <button class="primary" disabled={problem !== undefined}>
          Replay edited message
        </button>
      </div>
    </form>
  );
}

function findJsonProblem(text: string): string | undefined {
  try {
    JSON.parse(text);
    return undefined;
  } catch (error) {
    return `This is not JSON yet: ${(error as Error).message}`;
  }
}

function readAsBase64(file: File): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = (): void => resolve((reader.result as string).split(',')[1] ?? '');
    reader.onerror = (): void => reject(new Error('The file cannot be read. Choose it again.'));
    reader.readAsDataURL(file);
  });
}

async function saveBody(address: MessageAddress, { format }: Body): Promise<void> {
  const binary = atob((await call('download', address)).base64);
  const content = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  // A neutral type, so that a body of HTML is never opened as a page of this origin.
  const url = URL.createObjectURL(new Blob([content], { type: 'application/octet-stream' }));
  Object.assign(document.createElement('a'), {
    href: url,
    download: `message.${EXTENSIONS[format]}`,
  }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
