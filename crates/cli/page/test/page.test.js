// The page as a reader uses it.

import assert from "node:assert/strict";
import { after, afterEach, describe, test } from "node:test";
import { closeBrowser, closePages, lane, lanes, makePage, open, shown, takeFaults, texts } from "./browser.js";
import { incident, Recording } from "./recording.js";

const INCIDENT = makePage(incident());

afterEach(closePages);
after(closeBrowser);

describe("an incident", () => {
  test("opens on its causes and symptoms, with the echoes folded away", async () => {
    const page = await open(INCIDENT);
    assert.deepEqual(await texts(page, "#changes .entry"), [
      '10:00:05 A ConfigMap shop/settings by alice data.pool "20" → "2"',
      "10:00:10 H Deployment shop/web by helm spec.template.spec.containers[app].image app:1 → app:2-tpyo",
      '10:00:55 A ConfigMap shop/settings by alice data.pool "2" → "30" data.region north → south',
    ]);
    assert.deepEqual(await texts(page, "#findings .summary"), [
      "Fight: spec.replicas flips between 4 or 5 (by keda) and 2 (by argo)",
      "Loop: status.at is written again and again (by operator)",
    ]);
    assert.deepEqual(await texts(page, "#warnings .summary"), [
      "ImagePullBackOff: container app",
      "Failed: image not found",
      "Delete not finished: at the end it still waits for the finalizer example.com/backup",
    ]);
    assert.deepEqual(await texts(page, "#deletes .text"), ["ConfigMap shop/tenant-0 and 2 more deleted, unseen"]);
    assert.doesNotMatch(await page.innerText("#overview"), /ReplicaSet|Scheduled/);
    await page.getByText("3 echoes").click();
    await shown(page, "ReplicaSet shop/web-2", "#echoes");
  });

  test("has children under their owners, marks by writer, Events, and the time that was not seen", async () => {
    const page = await open(INCIDENT);
    const family = ["Deployment shop/web", " ReplicaSet shop/web-2", "  Pod shop/web-2-a"];
    assert.deepEqual((await lanes(page)).slice(0, 4), ["ConfigMap shop/settings", ...family]);
    // The fight's four changes lie within a mark's width.
    assert.deepEqual(await lane(page, "Deployment shop/worker").locator(".repeat").allInnerTexts(), ["K", "Ar"]);
    assert.match(await page.innerText("#legend"), /K\s+keda\s+Ar\s+argo/);
    const pod = lane(page, "Pod shop/web-2-a");
    assert.deepEqual([await pod.locator(".event").count(), await pod.locator(".warning").count()], [1, 2]);

    await shown(page, "configmaps was stale from 2026-01-05 10:00:40 to 2026-01-05 10:00:50", "#notices");
    const gap = await lane(page, "ConfigMap shop/settings").locator(".gap").boundingBox();
    const [from, to] = await Promise.all(
      ["40", "50"].map((it) => page.locator(".tick", { hasText: `:${it}` }).boundingBox()),
    );
    assert.ok(gap && from && to && Math.abs(gap.x - from.x) < 2 && Math.abs(gap.x + gap.width - to.x) < 2);
    assert.equal(await pod.locator(".gap").count(), 0);

    await lane(page, "Deployment shop/web").locator(".toggle").click();
    assert.ok(!(await lanes(page)).includes(family[2]));
    assert.equal(await lane(page, "Deployment shop/web").locator(".warning").count(), 2);
    assert.equal(await lane(page, "ConfigMap shop/quiet").count(), 0);
    await page.getByLabel("Unchanged objects").check();
    assert.equal(await lane(page, "ConfigMap shop/quiet").count(), 1);
  });

  test("shows a change's difference and the object of that moment, also by a link", async () => {
    const page = await open(INCIDENT);
    await lane(page, "ConfigMap shop/settings").locator(".change").first().click();
    await shown(page, "by alice");
    assert.equal(await page.textContent("#diff"), '  data:\n-   pool: "20"\n+   pool: "2"\n');
    assert.match(
      await page.innerText("#object"),
      /^apiVersion: v1\ndata:\n {2}pool: "2"\n {2}region: north\nkind: ConfigMap\n/,
    );
    const link = await page.getByRole("link").getAttribute("href");
    assert.equal(page.url(), INCIDENT + link);

    await shown(await open(makePage(incident(), "configmaps", "--since", "10:00:03") + link), '+   pool: "2"', "#diff");
    await shown(await open(makePage(incident(), "pods") + link), "not on this page", "#matches");
    await page.locator("#warnings .entry", { hasText: "image not found" }).click();
    await shown(page, "reason: ImagePullBackOff", "#state");
  });

  test("is searched, and filtered by kind and writer", async () => {
    const page = await open(INCIDENT);
    await page.getByRole("searchbox").fill("UNDISTURBED");
    await shown(page, "1 match", "#matches");
    assert.deepEqual(await lanes(page), ["ConfigMap shop/quiet"]);
    await page.getByRole("searchbox").fill("");
    await page.getByLabel("Writer", { exact: true }).selectOption("alice");
    await shown(page, "2 matches", "#matches");
    assert.deepEqual(await texts(page, "#overview h2"), ["Changes by people and tools"]);
    assert.deepEqual(await lanes(page), ["ConfigMap shop/settings"]);
    await page.getByLabel("Kind").selectOption("Pod");
    await shown(page, "0 matches", "#matches");
    await page.getByLabel("Writer", { exact: true }).selectOption("");
    await shown(page, "4 matches", "#matches");
    assert.deepEqual(await lanes(page), ["Deployment shop/web", " ReplicaSet shop/web-2", "  Pod shop/web-2-a"]);
  });

  test("zooms by a drag until close changes stand apart", async () => {
    const page = await open(INCIDENT);
    const marks = lane(page, "Deployment shop/worker").locator(".repeat");
    await marks.first().scrollIntoViewIfNeeded();
    const { x, y } = (await marks.first().boundingBox()) ?? assert.fail();
    await page.mouse.move(x - 5, y);
    await page.mouse.down();
    await page.mouse.move(x + 30, y);
    await page.mouse.up();
    assert.deepEqual(await marks.allInnerTexts(), ["K", "Ar", "K", "Ar"]);
    await page.getByRole("button", { name: "Whole period" }).click();
    assert.equal(await marks.count(), 2);
  });

  test("works by keyboard alone", async () => {
    const page = await open(INCIDENT);
    const press = async (/** @type {string[]} */ ...keys) => {
      for (const key of keys) await page.keyboard.press(key);
    };
    await press("/", "Tab", "Tab", "Tab", "Enter");
    await shown(page, "+   replicas: 4", "#diff");
    await page.locator("#details:focus").waitFor();
    await press("Escape");
    await page.locator("#findings .entry:focus").waitFor();
    for (let left = 30; left > 0 && !(await page.locator("#lanes:focus").count()); left--) await press("Tab");
    await press("Home", "ArrowDown", "ArrowRight", "ArrowRight");
    await shown(page, "image: app:2-tpyo", "#diff");
    await press("Space");
    assert.equal(await lane(page, "Deployment shop/web").getAttribute("aria-expanded"), "false");
    const axes = [];
    for (const key of ["0", "+", "Shift+ArrowRight", "0"]) {
      await press(key);
      axes.push(await page.innerText("#ticks"));
    }
    assert.ok(new Set(axes).size === 3 && axes[0] === axes[3], String(axes));
  });

  test("has text of enough contrast in light and in dark", async () => {
    const backgrounds = new Set();
    for (const colorScheme of /** @type {const} */ (["light", "dark"])) {
      const page = await open(`${INCIDENT}#2026-01-05T10:00:05.000Z/ConfigMap/shop/settings`, { colorScheme });
      backgrounds.add(await page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor));
      assert.deepEqual(await page.evaluate(faintTexts), []);
    }
    assert.equal(backgrounds.size, 2);
  });
});

/** In the page: the texts below WCAG's contrast of 4.5. A warning's sign has its background in a gradient. */
function faintTexts() {
  const luminance = (/** @type {string} */ colour) => {
    const channels = (colour.match(/\d+/g) ?? []).map((it) => ((Number(it) / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * channels[0] + 0.7152 * channels[1] + 0.0722 * channels[2] + 0.05;
  };
  const hasText = (/** @type {Element} */ it) =>
    [...it.childNodes].some((node) => node instanceof Text && node.data.trim());
  const elements = [...document.querySelectorAll("#page :not(.mark.warning), #details :not(.mark.warning)")];
  const faint = elements.filter(hasText).filter((element) => {
    let behind = element;
    while (getComputedStyle(behind).backgroundColor.startsWith("rgba") && behind.parentElement)
      behind = behind.parentElement;
    const pair = [getComputedStyle(element).color, getComputedStyle(behind).backgroundColor].map(luminance);
    return Math.max(...pair) / Math.min(...pair) < 4.5;
  });
  return faint.map((element) => element.textContent);
}

describe("text from the cluster", () => {
  // vulnlog/vulnlog#197: a text with </script> ended the report's data, and what followed it ran.
  test("stays text in names, keys, values, messages and managers", async () => {
    const markup = (/** @type {string} */ place) =>
      `</script><!--<img src=x class=injected onerror=alert(1)>"'&lt;${place}`;
    const target = `ConfigMap/${markup("name")}`;
    const recording = new Recording({ [target]: { data: {} } });
    recording.write(1, markup("manager"), target, { data: { key: markup("value"), [markup("key")]: "a\u202eb" } });
    recording.warn(9, recording.reference(target), markup("reason"), markup("message"));
    recording.warn(9, { kind: markup("kind"), name: "other" }, "Odd", "");
    const page = await open(makePage(recording));
    const overview = await page.innerText("#overview");
    for (const place of ["name", "manager", "reason", "message", "kind"])
      assert.ok(overview.includes(markup(place)), place);
    await page.locator("#changes .entry").click();
    await shown(page, JSON.stringify(markup("value")), "#diff");
    await shown(page, `${JSON.stringify(markup("key"))}: "a\\u202eb"`, "#object");
    await shown(await open(page.url()), markup("manager"));
    await page.getByLabel("Writer", { exact: true }).selectOption(markup("manager"));
    await shown(page, "1 match", "#matches");
    assert.equal(await page.locator(".injected, img").count(), 0);
  });

  test("could not become markup or a request if the script let it", async () => {
    const page = await open(INCIDENT);
    await assert.rejects(
      page.evaluate(() => (document.body.innerHTML = "<b>")),
      /TrustedHTML/,
    );
    await assert.rejects(
      page.evaluate(() => fetch("data:,").then(String)),
      /Failed to fetch/,
    );
    await page.close();
    takeFaults();
  });
});

describe("what users of other viewers reported", () => {
  // salesforce/sloop#18 asks for local time. In kestra-io/kestra#18456 the timeline alone ignored the chosen zone.
  test("every time follows the chosen zone, and the day is shown where there are several", async () => {
    const recording = incident();
    recording.lines.pop();
    recording.write(9 * 3600, "bob", "ConfigMap/quiet", { data: {} });
    const page = await open(makePage(recording), { timezoneId: "Asia/Kolkata" });
    assert.equal((await texts(page, "#changes time"))[0], "10:00:05");
    await page.locator("#changes .entry").first().click();
    await page.getByLabel("Time zone").selectOption("local");
    await shown(page, "2026-01-05 15:30:05.000 UTC+05:30");
    assert.equal((await texts(page, "#changes time")).at(-1), "01-06 00:30:00");
    await shown(page, "01-05 22:00", "#ticks");
    await shown(page, "from 2026-01-05 15:30:40", "#notices");
  });

  // kubernetes/kubernetes#29289 and kubernetes/kubectl#1838.
  test("a Node has its Events, whether their uid is its own, its name or absent", async () => {
    const recording = new Recording({ "Node/node-1": {} });
    const node = recording.reference("Node/node-1");
    [node.uid, "node-1", undefined].forEach((uid, at) => recording.warn(at + 1, { ...node, uid }, `Reason${at}`, ""));
    const page = await open(makePage(recording));
    assert.deepEqual(await lanes(page), ["Node node-1"]);
    assert.equal(await page.locator("#lanes .warning").count(), 3);
  });

  // tilt-dev/tilt#6238 hung on the cycle. In ahmetb/kubectl-tree#61 a child of two owners stood twice.
  test("each object has one lane, whoever owns it", async () => {
    const recording = new Recording({ "Database/a": {}, "Database/b": {}, "Database/self": {} });
    recording.write(1, "x", "Database/a", recording.ownedBy("Database/b"));
    recording.write(1, "x", "Database/b", recording.ownedBy("Database/a"));
    recording.write(1, "x", "Database/self", recording.ownedBy("Database/self"));
    recording.write(2, "x", "Pod/shared", recording.ownedBy("Database/a", "Database/b"));
    const expected = ["Database shop/b", " Database shop/a", "  Pod shop/shared", "Database shop/self"];
    assert.deepEqual(await lanes(await open(makePage(recording))), expected);
  });

  // tchiotludo/akhq#2402 showed 9223372036854776000.
  test("a large integer keeps its digits", async () => {
    const recording = new Recording({ "Database/a": { spec: { limit: 1 } } });
    recording.write(1, "x", "Database/a", { spec: { limit: "LARGE" } });
    const page = await open(makePage(String(recording).replace('"LARGE"', "9223372036854775807")));
    await page.locator("#changes .entry").click();
    for (const part of ["#changes", "#diff", "#object"]) await shown(page, "9223372036854775807", part);
  });

  // customeros/customeros#1462 lost all but one of the events of one instant.
  test("changes of one instant can each be reached and linked", async () => {
    const recording = new Recording({ "ConfigMap/a": {} });
    for (const value of ["one", "two", "three"]) recording.write(1, "x", "ConfigMap/a", { data: { value } });
    const page = await open(makePage(recording));
    await page.locator("#lanes .change").click();
    await shown(page, "value: one", "#object");
    await page.keyboard.press("ArrowRight");
    await shown(page, "value: two", "#object");
    await shown(await open(page.url()), "value: two", "#object");
  });
});

describe("a recording", () => {
  test("in which a name is used again has a lane for each object, with its own Events", async () => {
    const recording = new Recording({ "Pod/db-0": {} });
    const first = recording.reference("Pod/db-0");
    recording.delete(1, "Pod/db-0");
    recording.write(2, "x", "Pod/db-0", {});
    recording.warn(3, first, "Late", "");
    const page = await open(makePage(recording));
    const signs = await page.getByRole("treeitem").locator(".track").allTextContents();
    assert.deepEqual(signs.sort(), ["X", "×!"]);
  });

  test("that is narrowed keeps the owners which did not change, and says how it was narrowed", async () => {
    const page = await open(makePage(incident(), "--since", "10:00:13", "--until", "10:00:19", "--not-by", "helm"));
    assert.deepEqual(await lanes(page), ["Deployment shop/web", " ReplicaSet shop/web-2", "  Pod shop/web-2-a"]);
    assert.match(await page.innerText("#facts"), /10:00:13 to 10:00:19 UTC.*--not-by helm/s);
  });

  test("with a pause between two runs shows that in every lane", async () => {
    const [first, second] = [new Recording({ "Pod/a": {} }), new Recording({ "Pod/a": {} })];
    first.note(5, "Pod", "stopped");
    second.write(9, "x", "Pod/a", { spec: { on: true } });
    const page = await open(makePage(first + String(second).replaceAll("T10:00:", "T10:01:")));
    await shown(page, "not running from 2026-01-05 10:00:05", "#notices");
    assert.equal(await lane(page, "Pod shop/a").locator(".gap").count(), 1);
  });

  test("with many objects draws only the rows in view, and one with none says so", async () => {
    const recording = new Recording();
    await shown(await open(makePage(recording)), "No warning, fight, delete or change", "#overview");
    for (let at = 0; at < 500; at++) recording.write(at, "x", `ConfigMap/c${at}`, {});
    const page = await open(makePage(recording));
    await page.locator("#lanes").press("End");
    await lane(page, "ConfigMap shop/c499").waitFor();
    assert.ok((await lanes(page)).length < 60);
  });
});
