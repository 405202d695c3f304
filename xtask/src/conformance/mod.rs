//! Plays the same seeded sequences on client-go's DeltaFIFO and Indexer and on ours, and compares.

mod player;
mod script;

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of sequences
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u64).range(1..))]
    sequences: u64,
    /// The seed of the first sequence; the others count up from it
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// What the agreed observations must have held, or the agreement proves little.
const COVERED: [&str; 9] = [
    "Added(",
    "Updated(",
    "Deleted(",
    "Replaced(",
    "Sync(",
    "Tombstone@",
    "initial=true",
    "initial=false",
    "'",
];

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut peer = Command::new("go")
        .args(["run", "."])
        .current_dir(crate::root().join("peers/conformance"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run go, which the conformance check needs: see https://go.dev/doc/install")?;
    let mut questions = BufWriter::new(peer.stdin.take().context("go has no stdin")?);
    let answers = BufReader::new(peer.stdout.take().context("go has no stdout")?);

    let first = args.seed;
    let seeds = (0..args.sequences).map(move |offset| first.wrapping_add(offset));
    let asked = seeds.clone();
    // A failed write means that the peer has ended, which the missing answers report.
    std::thread::spawn(move || {
        asked.into_iter().try_for_each(|seed| writeln!(questions, "{}", script::generate(seed)))
    });
    let compared = compare(seeds, answers);
    // With its output closed, the peer ends by itself even after a difference.
    let status = peer.wait()?;
    let (operations, counts) = compared?;
    ensure!(status.success(), "the Go program failed: {status}");

    let [added, updated, deleted, replaced, sync, tombstones, initial, later, _] = counts;
    println!("{} sequences of {operations} operations agree with client-go", args.sequences);
    println!("{} Pops, {initial} of them of the initial list", initial + later);
    println!(
        "{added} Added, {updated} Updated, {deleted} Deleted, {tombstones} tombstones, {replaced} Replaced, {sync} Sync"
    );
    ensure!(args.sequences < 100 || !counts.contains(&0), "the sequences did not cover all of {COVERED:?}");
    Ok(())
}

/// Gives the number of operations, and how often each of [`COVERED`] was seen.
fn compare(
    seeds: impl Iterator<Item = u64>,
    answers: impl BufRead,
) -> Result<(usize, [usize; COVERED.len()])> {
    let mut answers = answers.lines();
    let (mut operations, mut counts) = (0, [0; COVERED.len()]);
    for seed in seeds {
        let sequence = script::generate(seed);
        let theirs = answers.next().with_context(|| format!("the Go program ended before seed {seed}"))??;
        let ours = player::play(&sequence);
        if ours != theirs {
            bail!("seed {seed} differs from client-go\n{}", difference(&sequence, &ours, &theirs));
        }
        operations += sequence.matches(' ').count();
        for (count, mark) in counts.iter_mut().zip(COVERED) {
            *count += ours.matches(mark).count();
        }
    }
    Ok((operations, counts))
}

/// The sequence up to its first difference, one operation a line.
fn difference(sequence: &str, ours: &str, theirs: &str) -> String {
    let mut words = sequence.split(' ');
    let mut text = format!("flags {}\n", words.next().unwrap_or_default());
    for (operation, (ours, theirs)) in words.zip(ours.split(' ').zip(theirs.split(' '))) {
        if ours != theirs {
            return text + &format!("{operation}\n  client-go:     {theirs}\n  kube-informer: {ours}");
        }
        text += &format!("{operation:<24} {ours}\n");
    }
    text + "the number of observations differs"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_or_missing_answer_fails_and_names_the_seed() {
        let right = player::play(&script::generate(7));
        assert!(compare(7..8, right.as_bytes()).is_ok());

        let wrong = right.replace("true", "false");
        let error = compare(7..8, wrong.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with("seed 7 differs") && error.contains("client-go: "), "{error}");
        let error = compare(7..9, right.as_bytes()).unwrap_err().to_string();
        assert_eq!(error, "the Go program ended before seed 8");
    }
}
