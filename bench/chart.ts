import { rounded, times } from './figures.js';
import { leadIn, type Race, rateOf } from './race.js';
import type { Contender } from './scenarios.js';

const PANEL = { width: 400, height: 160 };
const BAR = { left: 125, longest: 200, height: 16, pitch: 22 };

const COLOURS: Partial<Record<Contender['role'], string>> = {
  ours: '#d9480f',
  peer: '#495057',
  reference: '#ced4da',
};

/** An SVG with a panel of bars for each race, two to a row. */
export function chartOf(races: readonly Race[]): string {
  const size = `width="${PANEL.width * 2}" height="${PANEL.height * Math.ceil(races.length / 2) + 24}"`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="13" fill="#212529">`,
    `<rect ${size} fill="#fff"/>`,
    '<text x="12" y="20" fill="#495057">Messages or calls per second. Pale bars are plain drivers, for reference.</text>',
    ...races.flatMap(panelOf),
    '</svg>\n',
  ].join('\n');
}

function panelOf(race: Race, index: number): string[] {
  const drawn = race.standings.filter(({ contender }) => COLOURS[contender.role]);
  const fastest = Math.max(...drawn.map(rateOf));
  const bars = drawn.flatMap((standing, row) => {
    const { label, role } = standing.contender;
    const length = Math.round((rateOf(standing) / fastest) * BAR.longest);
    const top = 40 + row * BAR.pitch;
    return [
      `<text x="${BAR.left - 8}" y="${top + 13}" text-anchor="end">${label}</text>`,
      `<rect x="${BAR.left}" y="${top}" width="${length}" height="${BAR.height}" fill="${COLOURS[role]}"/>`,
      `<text x="${BAR.left + length + 6}" y="${top + 13}">${rounded(rateOf(standing))}</text>`,
    ];
  });
  return [
    `<g transform="translate(${(index % 2) * PANEL.width} ${Math.floor(index / 2) * PANEL.height + 22})">`,
    `<text x="12" y="28" font-weight="bold">${race.scenario.title}: ${times(leadIn(race))} the faster Nest peer</text>`,
    ...bars,
    '</g>',
  ];
}
