// Where the bars of the timeline go.

const MOST_ROWS_A_LANE = 4;
const SHORTEST_IDLE_MS = 2000;

// Maps times to positions. Stretches in which no session did anything are cut short, or a
// conversation that went on for days would be all gaps.
function timeScale(spans) {
  const bursts = [];
  for (const { start, end } of spans.toSorted((a, b) => a.start - b.start)) {
    const last = bursts.at(-1);
    if (last && start - last.end < SHORTEST_IDLE_MS) last.end = Math.max(last.end, end);
    else bursts.push({ start, end });
  }
  const busy = Math.max(
    1,
    bursts.reduce((sum, { start, end }) => sum + end - start, 0),
  );
  const gap = Math.min(SHORTEST_IDLE_MS, busy * Math.min(0.02, 0.2 / bursts.length));
  let length = -gap;
  for (const burst of bursts) {
    burst.at = length + gap;
    length = burst.at + burst.end - burst.start;
  }
  function burstAt(key, value) {
    let [low, high] = [0, bursts.length - 1];
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if (bursts[middle][key] <= value) low = middle;
      else high = middle - 1;
    }
    return bursts[low];
  }
  return {
    length: Math.max(1, length),
    cuts: bursts.slice(1).map((burst) => burst.at - gap / 2),
    position(time) {
      const burst = burstAt("start", time);
      return burst.at + time - burst.start;
    },
    elapsed(position) {
      const burst = burstAt("at", position);
      return burst.start + position - burst.at - bursts[0].start;
    },
  };
}

// Calls that ran at once get rows of their own.
function stack(spans) {
  const ends = [];
  for (const span of spans) {
    const free = ends.findIndex((end) => end <= span.start);
    span.row = free >= 0 ? free : Math.min(ends.length, MOST_ROWS_A_LANE - 1);
    ends[span.row] = Math.max(span.end, ends[span.row] ?? span.end);
  }
  return Math.max(1, ends.length);
}

// Close ticks need more digits than a duration has, or they would all read alike.
function tickLabel(ms, step) {
  if (ms < 1000) return duration(ms);
  const digits = clamp(Math.ceil(-Math.log10(step / 1000)), 0, 3);
  if (ms < 60_000) return `${(ms / 1000).toFixed(digits)} s`;
  const [hours, minutes] = [Math.floor(ms / 3_600_000), Math.floor(ms / 60_000) % 60];
  const seconds = ((ms % 60_000) / 1000).toFixed(digits).padStart(digits ? digits + 3 : 2, "0");
  return `${hours ? `${hours}:${String(minutes).padStart(2, "0")}` : minutes}:${seconds}`;
}
