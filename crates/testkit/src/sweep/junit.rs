//! The results as JUnit XML. Each sweep of a process that names the file is one `testsuite` in it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use parking_lot::Mutex;
use quick_xml::Writer;
use quick_xml::events::BytesText;

use super::report::{self, test_name};
use super::schedule::{Results, Verdict};
use super::script::Script;
use crate::error::{IoContext, Result};

static SUITES: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());

/// What stands for a sweep that was interrupted or could not go on. No tests at all would read as a success.
const UNFINISHED: &[u8] = br#"<testsuite name="sweep" tests="1" errors="1">
  <testcase name="sweep" classname="sweep"><error message="the sweep ended before it had a result"/></testcase>
</testsuite>
"#;

pub(super) struct File {
    path: PathBuf,
    has_results: bool,
}

impl File {
    /// Finds out before the sweep whether the file can be written, and takes away the results of an earlier process.
    pub(super) fn create(path: PathBuf) -> Result<Self> {
        let file = Self { path, has_results: false };
        if let Some(folder) = file.path.parent() {
            fs::create_dir_all(folder).context(format_args!("create {}", folder.display()))?;
        }
        file.add(&[])?;
        Ok(file)
    }

    pub(super) fn write(mut self, script: &Script<'_>, results: &Results) -> Result<()> {
        self.has_results = true;
        self.add(&suite(script, results).context("write JUnit XML")?)
    }

    fn add(&self, suite: &[u8]) -> Result<()> {
        let mut files = SUITES.lock();
        let suites = files.entry(self.path.clone()).or_default();
        suites.extend_from_slice(suite);
        let start = b"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n";
        let text = [start.as_slice(), suites, b"</testsuites>\n"].concat();
        fs::write(&self.path, text).context(format_args!("write {}", self.path.display()))
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if !self.has_results {
            _ = self.add(UNFINISHED);
        }
    }
}

fn suite(script: &Script<'_>, results: &Results) -> io::Result<Vec<u8>> {
    let suite = printable(&test_name().unwrap_or_else(|| "sweep".to_owned()));
    let count =
        |is: fn(&Verdict) -> bool| results.cases.iter().filter(|case| is(&case.verdict)).count().to_string();
    let attributes = [
        ("name", suite.clone()),
        ("tests", count(|_| true)),
        ("failures", count(|verdict| matches!(verdict, Verdict::Failed(_)))),
        ("skipped", count(|verdict| matches!(verdict, Verdict::NotReached | Verdict::NotRun))),
        ("time", format!("{:.3}", results.took.as_secs_f64())),
    ];
    let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
    let element = writer.create_element("testsuite");
    element
        .with_attributes(attributes.iter().map(|(name, value)| (*name, value.as_str())))
        .write_inner_content(|writer| {
            for case in &results.cases {
                let (name, time) = (printable(&case.name), format!("{:.3}", case.took.as_secs_f64()));
                let attributes = [("name", name.as_str()), ("classname", &suite), ("time", &time)];
                let element = writer.create_element("testcase").with_attributes(attributes);
                let (child, message, text) = match &case.verdict {
                    Verdict::Passed => {
                        element.write_empty()?;
                        continue;
                    }
                    Verdict::NotReached => ("skipped", "the run did not come to its fault", String::new()),
                    Verdict::NotRun => ("skipped", "the sweep ended before it", String::new()),
                    Verdict::Failed(failure) => {
                        ("failure", &*failure.fault, report::describe(script, &case.name, failure))
                    }
                };
                element.write_inner_content(|writer| {
                    let element =
                        writer.create_element(child).with_attribute(("message", printable(message).as_str()));
                    element.write_text_content(BytesText::new(&printable(&text))).map(drop)
                })?;
            }
            Ok(())
        })?;
    Ok([writer.into_inner(), b"\n".to_vec()].concat())
}

/// XML cannot hold these characters in any spelling.
fn printable(text: &str) -> String {
    text.replace(
        |c: char| (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{fffe}' | '\u{ffff}'),
        "\u{fffd}",
    )
}
