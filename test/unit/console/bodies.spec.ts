import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { describeBody, readPayload } from '../../../src/console/api/body.js';
import { restoreHidden } from '../../../src/console/api/restore-hidden.js';

const shownAs = (content: string) =>
  describeBody({ format: 'json', content, isDecoded: false, isRedacted: false }, 0).text;

describe('a body in the console', () => {
  it('is indented as JSON.stringify would do it', () => {
    const property = fc.property(fc.jsonValue({ maxDepth: 5 }), (value) => {
      expect(shownAs(JSON.stringify(value, null, '\t'))).toBe(JSON.stringify(value, null, 2));
    });
    fc.assert(property, { seed: 20, numRuns: 300 });
  });

  it('keeps the digits of a 64-bit id', () => {
    expect(shownAs('{"id":9007199254740993,"price":1.50}')).toBe(
      '{\n  "id": 9007199254740993,\n  "price": 1.50\n}',
    );
  });

  it.each([
    ['throws', () => JSON.parse('secret')],
    ['is asynchronous', async (payload: unknown) => payload],
  ])('is hidden if redact %s', (_, redact) => {
    const body = readPayload({ card: 'secret' }, redact);
    expect(body.format).toBe('hidden');
    expect(JSON.stringify(body)).not.toContain('secret');
  });

  it('is left unchanged by a redact that changes its argument', () => {
    const payload = { card: 'secret', total: 1 };
    const body = readPayload(payload, (copy: any) => (delete copy.card, copy));
    expect(body).toMatchObject({ content: '{"total":1}', isRedacted: true });
    expect(payload.card).toBe('secret');
  });
});

describe('an edit of a redacted payload', () => {
  const original = {
    total: 'x',
    omitted: 'o',
    card: 'c',
    people: [
      { name: 'a', age: 1 },
      { name: 'b', age: 2 },
    ],
  };
  const shown = {
    total: 'x',
    card: '*',
    people: [
      { name: '*', age: 1 },
      { name: '*', age: 2 },
    ],
  };
  const edit = (changes: object) =>
    restoreHidden(original, shown, JSON.parse(JSON.stringify({ ...shown, ...changes })));

  it('keeps masked and omitted values', () => {
    expect(edit({ total: 5, added: [1] })).toEqual({ ...original, total: 5, added: [1] });
    expect(edit({ people: [shown.people[0], { name: '*', age: 3 }] })).toMatchObject({
      people: [{ name: 'a' }, { name: 'b', age: 3 }],
    });
  });

  it('overwrites or removes a masked value on request', () => {
    expect(edit({ card: 'new' })).toEqual({ ...original, card: 'new' });
    expect(edit({ card: undefined })).not.toHaveProperty('card');
  });

  it.each(['****', '[hidden]', 'XXXX'])('is refused if a changed text still has the mask %s', (mask) => {
    const editText = (text: string) => restoreHidden('pay 5 by 4242', `pay 5 by ${mask}`, text);
    expect(() => editText(`pay 6 by ${mask}.`)).toThrow('would send the mask');
    expect(editText('pay 6 by 1111')).toBe('pay 6 by 1111');
  });

  it.each([
    ['reorders a list', { people: shown.people.toReversed() }],
    ['shortens a list', { people: shown.people.slice(1) }],
    ['renames a masked field', { card: undefined, cardNumber: '*' }],
    ['wraps a masked value', { card: { number: '*' } }],
  ])('is refused if it %s', (_, changes) => {
    expect(() => edit(changes)).toThrow('their real content cannot be put back');
  });
});
