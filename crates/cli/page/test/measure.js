// Measures a page of 100,000 changes: `npm run measure PAGE`. It makes that file if there is none, and asserts nothing.

import { copyFileSync, existsSync, statSync } from "node:fs";
import { loadavg } from "node:os";
import { pathToFileURL } from "node:url";
import { closeBrowser, fromCaller, makePage, open, shown } from "./browser.js";
import { Recording } from "./recording.js";

const CHANGES = 100_000;
const APPS = 500;
const RUNS = 5;

/** 500 Deployments that scale, Pods of 2 kB that come, fail and go, and one hot loop. */
function busyCluster() {
  const env = Array.from({ length: 30 }, (_, at) => ({ name: `SETTING_${at}`, value: `value number ${at}` }));
  const containers = [{ name: "app", image: "app:1", env }];
  const apps = Array.from({ length: APPS }, (_, at) => [`Deployment/app-${at}`, { spec: { replicas: 0 } }]);
  const recording = new Recording({ ...Object.fromEntries(apps), "Database/hot": {} });
  for (let round = 0; round < CHANGES / 10; round++) {
    const [second, app, pod] = [1 + round, `Deployment/app-${round % APPS}`, `Pod/pod-${round}`];
    recording.write(second, `tool-${round % 7}`, app, { spec: { replicas: round + 1 } });
    recording.write(second, "kube-controller-manager", pod, { ...recording.ownedBy(app), spec: { containers } });
    for (const phase of ["Pending", "Running", "Succeeded"])
      recording.write(second, "kubelet", pod, { status: { phase } });
    recording.warn(
      second,
      recording.reference(pod),
      "Unhealthy",
      `probe ${round} failed`,
      round % 10 ? "Normal" : "Warning",
    );
    recording.write(second, "kube-controller-manager", app, { status: { replicas: round } });
    for (const at of [0, 1]) recording.write(second, "operator", "Database/hot", { status: { at: 2 * round + at } });
    recording.delete(second, pod);
  }
  return recording;
}

/** In the page: the time of each frame while the timeline scrolls by two rows a frame. */
async function scroll() {
  const lanes = /** @type {HTMLElement} */ (document.getElementById("lanes"));
  lanes.scrollIntoView();
  const frames = [];
  for (let last = await new Promise(requestAnimationFrame); frames.length < 300;) {
    lanes.scrollTop += 60;
    const now = await new Promise(requestAnimationFrame);
    frames.push(now - last);
    last = now;
  }
  return frames.sort((one, other) => one - other);
}

/** @param {() => Promise<unknown>} action */
async function timed(action) {
  const start = performance.now();
  await action();
  return Math.round(performance.now() - start);
}

const file = fromCaller(process.argv[2]);
if (!existsSync(file)) copyFileSync(new URL(makePage(busyCluster())), file);
console.log(`${(statSync(file).size / 1e6).toFixed(1)} MB`);
const rows = [];
for (let run = 0; run < RUNS; run++) {
  const page = await open(pathToFileURL(file).href, { viewport: { width: 1440, height: 900 } });
  // From the start of the navigation to the first frame after the script is done.
  const opens = await page.evaluate(() => new Promise(requestAnimationFrame).then(() => performance.now()));
  if (run === 0) console.log(await page.innerText("#facts"));
  const devTools = await page.context().newCDPSession(page);
  await devTools.send("Performance.enable", { timeDomain: "threadTicks" });
  const frames = await page.evaluate(scroll);
  const { metrics } = await devTools.send("Performance.getMetrics");
  // Of the page's main thread. Unlike the other figures, it hardly grows with the machine's load.
  const cpu = Math.round(((metrics.find((it) => it.name === "TaskDuration")?.value ?? NaN) * 1000) / frames.length);
  const click = await timed(async () => {
    await page.locator("#changes .entry").first().click();
    await shown(page, "replicas", "#object");
  });
  const search = await timed(async () => {
    await page.fill("#search", "probe 990 failed");
    await shown(page, "match", "#matches");
  });
  const [median, p95] = [0.5, 0.95].map((share) => Math.round(frames[frames.length * share]));
  rows.push({
    opens: Math.round(opens),
    "frame, median": median,
    "frame, 95%": p95,
    "frame, CPU": cpu,
    click,
    search,
    load: loadavg()[0],
  });
  await page.close();
}
console.table(rows);
await closeBrowser();
