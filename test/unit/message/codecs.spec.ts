import { deflateSync, gzipSync } from 'node:zlib';
import { describe, expect, it } from 'vitest';
import { type Codec, Codecs } from '../../../src/message/codecs.js';

const LIMIT = 1024;
const tagged = (tag: string): Codec => ({ encode: () => new Uint8Array([1]), decode: () => tag });
const codecs = new Codecs({ 'Image/*': tagged('any image'), 'image/png': tagged('png') }, LIMIT);

const decode = (body: string | Buffer, contentType?: string, contentEncoding?: string, assumed?: string) =>
  codecs.decode(
    { content: Buffer.from(body), properties: { headers: {}, contentType, contentEncoding } },
    assumed ?? 'application/json',
  );

describe('encoding', () => {
  it.each([
    ['a string', 'hé', undefined, '"hé"', 'application/json'],
    ['an empty object', Object.create(null), undefined, '{}', 'application/json'],
    ['null', null, undefined, 'null', 'application/json'],
    ['undefined', undefined, undefined, '', 'application/json'],
    ['text', 'hé', 'Text/HTML; charset=UTF-8', 'hé', 'Text/HTML; charset=UTF-8'],
    ['a +json type', [1], 'application/ld+json', '[1]', 'application/ld+json'],
    ['a Buffer of any type', Buffer.from('<a/>'), 'application/xml', '<a/>', 'application/xml'],
    ['a view', new Uint8Array([97, 98, 99]).subarray(1, 2), undefined, 'b', 'application/octet-stream'],
  ])('writes %s', (_, payload, stated, body, contentType) => {
    expect(codecs.encode(payload, stated)).toEqual({ content: Buffer.from(body), contentType });
  });

  it('names a codec that returns no bytes', () => {
    const wrong = new Codecs({ 'a/b': { encode: () => 'text' as never, decode: () => 1 } }, LIMIT);
    expect(() => wrong.encode(1, 'a/b')).toThrow('the codec for "a/b" must return a Buffer');
  });
});

describe('decoding', () => {
  it('matches a content type whatever its case and parameters, the exact one first', () => {
    expect(decode('1', 'Application/JSON ; charset="utf-8"')).toBe(1);
    expect(decode('1', 'application/problem+json')).toBe(1);
    expect(decode('1', 'text/html')).toBe('1');
    expect(decode('1', 'application/octet-stream')).toEqual(Buffer.from('1'));
    expect(decode('1', 'IMAGE/PNG')).toBe('png');
    expect(decode('1', 'image/gif')).toBe('any image');
  });

  it("lets the user's codec replace a built-in one", () => {
    const own = new Codecs({ 'Application/JSON': tagged('mine') }, LIMIT);
    expect(own.decode({ content: Buffer.from('1'), properties: { headers: {} } }, 'a/b+json')).toBe('mine');
  });

  it("assumes the queue's content type, and gives bytes where that has no codec", () => {
    expect(decode('1', '', undefined, 'text/plain')).toBe('1');
    expect(decode('1', undefined, undefined, 'application/pdf')).toEqual(Buffer.from('1'));
  });

  it('reads an empty body as undefined, and JSON after a byte order mark', () => {
    expect(decode('', 'no/codec')).toBeUndefined();
    expect(decode('\uFEFF[1]')).toEqual([1]);
  });

  it.each(['binary', 'Binary', '8bit', '7bit'])(
    'leaves a body with the content encoding %s to its type',
    (coding) => {
      expect(decode('[1]', 'application/json', coding)).toEqual([1]);
      expect(decode(Buffer.of(0, 255), 'application/octet-stream', coding)).toEqual(Buffer.of(0, 255));
    },
  );

  it.each([
    ['utf-16', 'feff00680069'],
    ['UTF-16', 'fffe68006900'],
    ['utf-16', '68006900'],
    ['utf-16be', '00680069'],
    ['utf-16le', 'fffe68006900'],
    ['unicode', 'feff00680069'],
    ['ISO-10646-UCS-2', 'feff00680069'],
  ])('reads %s from %s', (charset, hex) => {
    const body = Buffer.from(hex, 'hex');
    expect(decode(body, `text/plain; charset=${charset}`)).toBe('hi');
    expect(decode(body, 'text/plain', charset)).toBe('hi');
  });

  it('reads UTF-16 without a byte order mark as little-endian, whatever the text looks like', () => {
    expect(decode(Buffer.from('一个人', 'utf16le'), 'text/plain; charset=utf-16')).toBe('一个人');
  });

  it.each(['feff006800', 'feff0068d83d', 'fffe68003dd8'])('refuses the cut-off UTF-16 %s', (hex) => {
    expect(() => decode(Buffer.from(hex, 'hex'), 'text/plain; charset=utf-16')).toThrow(
      'not valid for encoding utf-16',
    );
  });

  it('takes the charset from the content type or the content encoding', () => {
    const latin = Buffer.from('é', 'latin1');
    expect(decode(latin, 'text/plain; charset=ISO-8859-1')).toBe('é');
    expect(decode(latin, 'text/plain', 'ISO-8859-1')).toBe('é');
  });

  it.each([
    ['gzip', gzipSync],
    ['GZIP, UTF-8', gzipSync],
    ['gzip:UTF-8', gzipSync],
    ['deflate', deflateSync],
    ['deflate, gzip, UTF-8', (body: string) => deflateSync(gzipSync(body))],
  ])('unpacks %s up to the limit, and not a byte more', (encoding, pack) => {
    expect(decode(pack('x'.repeat(LIMIT)), 'text/plain', encoding)).toHaveLength(LIMIT);
    expect(() => decode(pack('x'.repeat(LIMIT + 1)), 'text/plain', encoding)).toThrow(
      'unpacks to more than limits.messageBytes (1024)',
    );
  });

  it.each([
    ['{secret', undefined, undefined, /^the body is not JSON; for bare text, set contentType: text\/plain$/],
    [Buffer.from([0xff]), 'text/plain', undefined, /not valid for encoding utf-8/],
    ['1', 'application/xml', undefined, /no codec for "application\/xml"/],
    ['1', undefined, 'br', /"br" is neither a known charset nor gzip or deflate/],
    [gzipSync('1').subarray(0, 12), undefined, 'gzip', /gzip body is damaged/],
    ['1'.repeat(LIMIT + 1), undefined, undefined, /more than limits.messageBytes/],
  ])('says why it cannot read body %#', (body, contentType, encoding, reason) => {
    expect(() => decode(body, contentType, encoding)).toThrow(reason);
  });
});
