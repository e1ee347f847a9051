import { rounded, times } from './stats.js';
import { type Comparison, rateOf, ratioToPeer } from './comparison.js';
import type { Competitor } from './scenarios.js';

const PANEL = { width: 400, height: 160 };
const BAR = { left: 125, longest: 200, height: 16, pitch: 22 };

const COLOURS: Partial<Record<Competitor['role'], string>> = {
  ours: '#d9480f',
  peer: '#495057',
  reference: '#ced4da',
};

/** Draws an SVG bar chart with one panel per comparison, two panels to a row. */
export function chartOf(comparisons: readonly Comparison[]): string {
  const size = `width="${PANEL.width * 2}" height="${PANEL.height * Math.ceil(comparisons.length / 2) + 24}"`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="13" fill="#212529">`,
    `<rect ${size} fill="#fff"/>`,
    '<text x="12" y="20" fill="#495057">Messages or calls per second. Pale bars are plain drivers, for reference.</text>',
    ...comparisons.flatMap(panelOf),
    '</svg>\n',
  ].join('\n');
}

function panelOf(comparison: Comparison, index: number): string[] {
  const drawn = comparison.results.filter(({ competitor }) => COLOURS[competitor.role]);
  const fastest = Math.max(...drawn.map(rateOf));
  const bars = drawn.flatMap((result, row) => {
    const { label, role } = result.competitor;
    const length = Math.round((rateOf(result) / fastest) * BAR.longest);
    const top = 40 + row * BAR.pitch;
    return [
      `<text x="${BAR.left - 8}" y="${top + 13}" text-anchor="end">${label}</text>`,
      `<rect x="${BAR.left}" y="${top}" width="${length}" height="${BAR.height}" fill="${COLOURS[role]}"/>`,
      `<text x="${BAR.left + length + 6}" y="${top + 13}">${rounded(rateOf(result))}</text>`,
    ];
  });
  return [
    `<g transform="translate(${(index % 2) * PANEL.width} ${Math.floor(index / 2) * PANEL.height + 22})">`,
    `<text x="12" y="28" font-weight="bold">${comparison.scenario.title}: ${times(ratioToPeer(comparison, rateOf))} the faster Nest peer</text>`,
    ...bars,
    '</g>',
  ];
}
