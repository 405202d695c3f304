//! Shows whether a cost grows faster than its job. Run it with `cargo xtask costs`.

mod cases;
mod heap;
mod lists;
mod meter;
mod report;
mod server;
mod slices;
mod status;
mod tracked;
mod waiters;

use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::cases::{CASES, Case};
use crate::meter::Sample;
use crate::report::Row;

/// For one process, setting up included.
const BEARABLE: Duration = Duration::from_secs(120);
const RUNS: usize = 3;

/// Runs each case at two sizes, and fails if a cost grows faster than its job or memory does not come back.
#[derive(Parser)]
#[command(bin_name = "cargo xtask costs")]
struct Args {
    /// Only this case; may be repeated
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(CASES.iter().map(|case| case.name)))]
    only: Vec<String>,
    /// Multiplies every size
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Measures the one case here, at this size
    #[arg(long, hide = true, requires = "only")]
    measure: Option<usize>,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    ensure!(args.scale > 0.0 && args.scale.is_finite(), "--scale must be above zero");
    let mut chosen =
        CASES.iter().filter(|case| args.only.is_empty() || args.only.iter().any(|n| n == case.name));
    if let Some(size) = args.measure {
        let case = chosen.next().context("no such case")?;
        println!("{}", serde_json::to_string(&meter::runtime()?.block_on((case.measure)(size))?)?);
        return Ok(ExitCode::SUCCESS);
    }

    println!("{}", report::HEADER);
    let mut missed = false;
    for case in chosen {
        let row = compare(case, (case.size as f64 * args.scale) as usize)?;
        println!("{row}");
        missed |= row.misses();
    }
    Ok(if missed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// At ten times `size` where that is bearable, and otherwise at a tenth.
fn compare(case: &'static Case, size: usize) -> Result<Row> {
    let tenfold = median(case, 10 * size.max(1))?;
    let (small, large) = match tenfold {
        Some(large) => (size.max(1), Some(large)),
        None => ((size / 10).max(1), median(case, 10 * (size / 10).max(1))?),
    };
    Ok(Row { case, size: small, from_a_tenth: tenfold.is_none(), samples: median(case, small)?.zip(large) })
}

/// `None` if a run is not bearable.
fn median(case: &Case, size: usize) -> Result<Option<Sample>> {
    let mut samples = Vec::new();
    for _ in 0..RUNS {
        let Some(sample) = in_a_process(case, size)? else { return Ok(None) };
        samples.push(sample);
    }
    samples.sort_by(|a, b| a.value.total_cmp(&b.value));
    Ok(Some(samples[RUNS / 2]))
}

fn in_a_process(case: &Case, size: usize) -> Result<Option<Sample>> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--only", case.name, "--measure", &size.to_string()]).stdout(Stdio::piped());
    let (mut child, began) = (command.spawn()?, Instant::now());
    while child.try_wait()?.is_none() {
        if began.elapsed() > BEARABLE {
            child.kill()?;
            child.wait()?;
            return Ok(None);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{} failed at size {size}: {}", case.name, output.status);
    Ok(Some(serde_json::from_slice(&output.stdout)?))
}
