// Takes the picture for the docs: `npm run picture RECORDING PICTURE`.

import { readFileSync } from "node:fs";
import { closeBrowser, fromCaller, makePage, open } from "./browser.js";

const [recording, path] = process.argv.slice(2).map(fromCaller);
const page = await open(makePage(readFileSync(recording, "utf8")), { viewport: { width: 1200, height: 600 } });
await page.screenshot({ path, fullPage: true });
await closeBrowser();
