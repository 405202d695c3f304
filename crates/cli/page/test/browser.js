// Makes pages with the built command, and opens them in headless Chromium.
// KUBECTL_DELTAS and CHROMIUM name the two programs, if they are not in target/debug and on PATH.

/** @import { BrowserContextOptions, Page } from "playwright-core" */
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** @param {string} path Relative to where npm was called. */
export function fromCaller(path) {
  return resolve(process.env.INIT_CWD ?? "", path);
}

const COMMAND = fromCaller(
  process.env.KUBECTL_DELTAS ?? join(import.meta.dirname, "../../../../target/debug/kubectl-deltas"),
);
const folder = mkdtempSync(join(tmpdir(), "deltas-page-"));
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
let pages = 0;
/** @type {string[]} */
const faults = [];

/**
 * Gives the page's address.
 * @param {{ toString(): string }} recording
 * @param {string[]} flags
 */
export function makePage(recording, ...flags) {
  const [input, output] = ["incident.rec", `${pages++}.html`].map((name) => join(folder, name));
  writeFileSync(input, recording.toString());
  const options = { stdio: /** @type {const} */ ("pipe"), maxBuffer: Infinity };
  writeFileSync(output, execFileSync(COMMAND, ["replay", input, "-o", "html", ...flags], options));
  return pathToFileURL(output).href;
}

/**
 * @param {string} address
 * @param {BrowserContextOptions} options
 */
export async function open(address, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1400, height: 1400 }, offline: true, ...options });
  page.on("pageerror", (error) => faults.push(String(error)));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("request", (request) => request.isNavigationRequest() || faults.push(`request for ${request.url()}`));
  await page.goto(address);
  await page.waitForSelector("html[data-ready]", { state: "attached" });
  return page;
}

/** Gives the errors, the violations of the policy and the requests of all pages since the last call. */
export function takeFaults() {
  return faults.splice(0);
}

/** After each test. */
export async function closePages() {
  for (const context of browser.contexts()) await context.close();
  assert.deepEqual(takeFaults(), []);
}

export async function closeBrowser() {
  await browser.close();
  rmSync(folder, { recursive: true });
}

/**
 * The text of each element, on one line.
 * @param {Page} page
 * @param {string} selector
 */
export async function texts(page, selector) {
  return (await page.locator(selector).allInnerTexts()).map((text) => text.replace(/\s+/g, " ").trim());
}

/**
 * The timeline's lanes, indented by their depth.
 * @param {Page} page
 */
export function lanes(page) {
  return page
    .getByRole("treeitem")
    .evaluateAll((rows) =>
      rows.map((row) => `${" ".repeat(Number(row.ariaLevel) - 1)}${row.querySelector(".object")?.textContent}`),
    );
}

/**
 * @param {Page} page
 * @param {string} name
 */
export function lane(page, name) {
  return page.getByRole("treeitem", { name: `${name},` });
}

/**
 * Waits until the panel shows the text.
 * @param {Page} page
 * @param {string} text
 */
export function shown(page, text, part = "#details") {
  return page.locator(part, { hasText: text }).waitFor();
}
