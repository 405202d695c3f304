//! The command line.

mod sweep;
mod time;
mod values;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{ArgAction, Args, ColorChoice, Parser, Subcommand, ValueEnum};
use kube_informer::Shard;
use kube_informer_recording::Keep;
use secrecy::SecretString;

pub(crate) use self::sweep::Sweep;
pub(crate) use self::time::{Moment, Time};
use self::values::{duration, keep, namespace, seconds_or_duration, shard, size};
use crate::field_path::FieldPath;

const EXAMPLES: &str = "\
Examples:
  kubectl deltas lab                                  two experiments, no cluster needed
  kubectl deltas watch deploy,pods -o diff            what changes, and who changes it
  kubectl deltas watch cm -A --state cm.state         after a restart, only what you missed
  kubectl deltas replay incident.rec pods -o diff     look at a recording again";

const WATCH_EXAMPLES: &str = "\
Examples:
  kubectl deltas watch cm --pop-delay 4s
  kubectl deltas watch deploy/web -o diff --focus spec.replicas
  kubectl deltas watch nodes -o diff --watch-only --ignore status.images
  kubectl deltas watch deploy/web --children -o brief
  kubectl deltas watch '*' -n shop --record incident.rec --for 10m
  kubectl deltas watch '*' -A --record cluster.rec.zst --keep 7d --keep 2Gi
  kubectl deltas watch pods -A -o json --state pods.state --until-synced";

const REPLAY_EXAMPLES: &str = "\
Examples:
  kubectl deltas replay incident.rec
  kubectl deltas replay incident.rec -o html > incident.html
  kubectl deltas replay incident.rec deploy/web -o diff
  kubectl deltas replay incident.rec --since 10:02 --until 10:05 --net -o brief
  kubectl deltas replay incident.rec cm/flags --at 10:02 -o yaml
  kubectl deltas replay incident.rec cm/flags --at 15m --restore | kubectl apply -f -
  kubectl deltas replay incident.rec pods -l app=web -o json";

/// See what changed in a cluster, who changed it, and what you missed.
#[derive(Debug, Parser)]
#[command(name = "kubectl-deltas", version, after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) connection: Connection,
    /// Log to standard error: 1 to 3 for notes, 4 to 6 for requests, more for everything
    #[arg(short = 'v', long = "v", alias = "verbose", global = true, value_name = "LEVEL")]
    #[arg(default_value_t = 0, hide_default_value = true, help_heading = "Connection")]
    pub(crate) verbosity: u8,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Run the two DeltaFIFO experiments, on an embedded server unless --kubeconfig or --context is given
    Lab {
        /// Run only this one
        experiment: Option<Experiment>,
    },
    /// Print every change of some objects, through outages and restarts
    #[command(after_help = WATCH_EXAMPLES)]
    Watch(Watch),
    /// Print a recording, through the same filters and outputs
    #[command(after_help = REPLAY_EXAMPLES)]
    Replay(Replay),
    /// Run the embedded API server on loopback, for kubectl and anything else
    #[command(after_help = "Example:\n  kubectl deltas serve --kubeconfig-out lab.kubeconfig")]
    Serve(Serve),
    /// Break an operator at every step of a KUTTL test, and say where it goes wrong
    #[command(after_help = sweep::EXAMPLES)]
    Sweep(Sweep),
    /// Print a completion script for `kubectl-deltas`; kubectl completes `kubectl deltas` by itself
    #[command(after_help = "Example:\n  source <(kubectl deltas completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Experiment {
    /// A slow consumer gets one key's changes in one Pop
    Coalesce,
    /// A delete that the watch missed is found by the next list
    Tombstone,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// The kubeconfig [default: the files in KUBECONFIG, ~/.kube/config, or the Pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) kubeconfig: Option<OsString>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) user: Option<String>,
    /// The API server's address, in place of the kubeconfig's
    #[arg(short, long, global = true, value_name = "URL")]
    pub(crate) server: Option<String>,
    /// Check the server's certificate against the authorities in this file
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) certificate_authority: Option<String>,
    /// Do not check the server's certificate
    #[arg(long, global = true)]
    pub(crate) insecure_skip_tls_verify: bool,
    /// The name that the server's certificate must have
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) tls_server_name: Option<String>,
    /// A bearer token, in place of the kubeconfig's token or plugin
    #[arg(long, global = true, allow_hyphen_values = true)]
    pub(crate) token: Option<SecretString>,
    /// A client certificate, in place of the kubeconfig's
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) client_certificate: Option<String>,
    /// The client certificate's key
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) client_key: Option<String>,
    /// Act as this user
    #[arg(long = "as", global = true, value_name = "USER")]
    pub(crate) impersonate: Option<String>,
    /// Act as a member of this group; may be repeated
    #[arg(long = "as-group", global = true, value_name = "GROUP")]
    pub(crate) impersonate_groups: Vec<String>,
    /// Act with this uid
    #[arg(long = "as-uid", global = true, value_name = "UID")]
    pub(crate) impersonate_uid: Option<String>,
    /// How long the server gets for its first answer [default: 7s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = seconds_or_duration)]
    pub(crate) request_timeout: Option<Duration>,
    /// The namespace [default: the context's; in a replay, all]
    #[arg(short, long, global = true, value_parser = namespace)]
    pub(crate) namespace: Option<String>,
}

#[derive(Args, Debug)]
pub(crate) struct Watch {
    /// TYPE[,TYPE...] [NAME...], or TYPE/NAME..., as kubectl takes them; '*' is every kind
    #[arg(required = true, value_name = "TYPE")]
    pub(crate) targets: Vec<String>,
    /// Remember what was printed; after a restart print only what changed meanwhile
    #[arg(long, value_name = "FILE")]
    pub(crate) state: Option<PathBuf>,
    /// With --state: print what changed, and leave the file as it is
    #[arg(long, requires = "state")]
    pub(crate) dry_run: bool,
    /// Only the objects of this shard by uid, counted from 0, such as 1/4
    #[arg(long, value_name = "I/N", value_parser = shard, conflicts_with = "children", help_heading = "Selection")]
    pub(crate) shard: Option<Shard>,
    /// Also write a recording, or append to one; compressed if the name ends in .zst
    #[arg(long, value_name = "FILE")]
    pub(crate) record: Option<PathBuf>,
    /// Delete what the recording has beyond this age or size, such as 7d or 2Gi (1MB at least); both may be given
    #[arg(long, value_name = "LIMIT", value_parser = keep, value_delimiter = ',', requires = "record", conflicts_with = "dry_run")]
    keep: Vec<Keep>,
    /// Queue a Sync delta for every object this often
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) resync: Option<Duration>,
    /// List again this often, for a server whose watches leave out changes
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) relist: Option<Duration>,
    /// Set aside an object that is larger than this, such as 64Mi
    #[arg(long, value_name = "SIZE", default_value = "32Mi", value_parser = size)]
    pub(crate) max_object_bytes: usize,
    /// Give up a list of one type that goes beyond this many objects
    #[arg(long, value_name = "COUNT", default_value_t = 2_000_000)]
    pub(crate) max_objects: usize,
    #[command(flatten)]
    pub(crate) view: View,
}

#[derive(Args, Debug)]
pub(crate) struct Replay {
    /// A file written by `watch --record`, plain or in zstd or gzip; - is standard input
    pub(crate) file: PathBuf,
    /// Only these: TYPE[,TYPE...] [NAME...], or TYPE/NAME...
    #[arg(value_name = "TYPE")]
    pub(crate) targets: Vec<String>,
    // Not a doc comment, where the brackets would be a link.
    #[arg(
        help = "Print the objects as they were then, such as 10:02:30 in UTC, 11:02:30[Europe/Berlin], 2026-01-05 10:02, 5m ago or now, with -o yaml or json"
    )]
    #[arg(long, value_name = "TIME", help_heading = "Time")]
    #[arg(conflicts_with_all = ["since", "until", "net", "by", "not_by", "focus", "ignore", "exit_code"])]
    pub(crate) at: Option<Time>,
    /// With --at: print what `kubectl apply -f -` needs to bring the objects back
    #[arg(long, requires = "at", conflicts_with = "show_managed_fields", help_heading = "Time")]
    pub(crate) restore: bool,
    /// Only the changes from then on, such as 10:02 or 5m
    #[arg(long, value_name = "TIME", help_heading = "Time")]
    pub(crate) since: Option<Time>,
    /// Only the changes up to then, that second included
    #[arg(long, value_name = "TIME", help_heading = "Time")]
    pub(crate) until: Option<Time>,
    /// One change for each object, from its first state to its last
    #[arg(long, help_heading = "Time")]
    pub(crate) net: bool,
    /// With -o html: refuse to put more than this in a page, counted before compression
    #[arg(long, value_name = "SIZE", default_value = "128Mi", value_parser = size, help_heading = "Output")]
    pub(crate) max_page_bytes: usize,
    #[command(flatten)]
    pub(crate) view: View,
}

#[derive(Args, Debug)]
pub(crate) struct Serve {
    /// Where to write the kubeconfig, whose holder alone is admitted
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig_out: PathBuf,
    /// Start with this recording's first list, then play its changes
    #[arg(long, value_name = "FILE")]
    pub(crate) recording: Option<PathBuf>,
    /// Wait this long before each recorded change
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration, requires = "recording")]
    pub(crate) step: Duration,
    /// Has no effect: the server always collects garbage
    #[arg(long, hide = true)]
    garbage_collection: bool,
    /// Has no effect: the server always keeps managedFields
    #[arg(long, hide = true)]
    managed_fields: bool,
}

/// What `watch` and `replay` have in common.
#[derive(Args, Clone, Debug)]
pub(crate) struct View {
    /// Exit after the first list
    #[arg(long)]
    pub(crate) until_synced: bool,
    /// With --until-synced, or in a replay: exit with 3 if a change was printed, or else with 4 if one may be unseen
    #[arg(long)]
    pub(crate) exit_code: bool,
    /// Exit after this long, such as 5m
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    pub(crate) run_for: Option<Duration>,
    /// Sleep after each Pop, such as 4s: the slow consumer
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) pop_delay: Option<Duration>,
    /// With =false, a list's deltas are typed Sync, not Replaced
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = true, default_missing_value = "true", hide_possible_values = true)]
    pub(crate) emit_replaced: bool,
    /// Set aside an object that is nested deeper than this, at most 20000
    #[arg(long, value_name = "LEVELS", default_value_t = 128)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(16..=20_000))]
    pub(crate) max_depth: usize,

    /// In every namespace
    #[arg(short = 'A', long, help_heading = "Selection")]
    pub(crate) all_namespaces: bool,
    /// Only objects with these labels, such as app=web,tier!=db
    #[arg(short = 'l', long, help_heading = "Selection")]
    pub(crate) selector: Option<String>,
    /// Only objects with these fields, such as spec.nodeName=node-7
    #[arg(long, value_name = "SELECTOR", help_heading = "Selection")]
    pub(crate) field_selector: Option<String>,
    /// Leave these types out of '*', a category or --children
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',', help_heading = "Selection")]
    pub(crate) exclude: Vec<String>,
    /// Also what these objects own, to any depth
    #[arg(long, help_heading = "Selection")]
    pub(crate) children: bool,
    /// Only the changes of this field manager; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Selection")]
    pub(crate) by: Vec<String>,
    /// None of the changes of this field manager; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Selection")]
    pub(crate) not_by: Vec<String>,
    /// Do not print the first list
    #[arg(long, help_heading = "Selection")]
    pub(crate) watch_only: bool,

    /// How to print a Pop [default: pop]
    #[arg(short, long, value_name = "FORMAT", help_heading = "Output")]
    pub(crate) output: Option<Format>,
    /// When to colour
    #[arg(long, value_name = "WHEN", default_value_t = ColorChoice::Auto, help_heading = "Output")]
    pub(crate) color: ColorChoice,
    // Not a doc comment, where the brackets would be a link.
    #[arg(help = "Show only this field, such as spec.containers[web].image; may be repeated")]
    #[arg(long, value_name = "PATH", help_heading = "Output")]
    pub(crate) focus: Vec<FieldPath>,
    /// Leave this field out; may be repeated
    #[arg(long, value_name = "PATH", help_heading = "Output")]
    pub(crate) ignore: Vec<FieldPath>,
    /// Also show resourceVersion, generation, heartbeat times and the last applied configuration
    #[arg(long, help_heading = "Output")]
    pub(crate) show_noise: bool,
    /// Keep managedFields in the output
    #[arg(long, help_heading = "Output")]
    pub(crate) show_managed_fields: bool,
    /// Do not mask Secret values and other credentials in the output and the recording
    #[arg(long, help_heading = "Output")]
    pub(crate) show_secrets: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Format {
    /// One line per Pop
    Pop,
    /// One line per change, with who made it
    Brief,
    /// A YAML difference per change, with who made it
    Diff,
    /// One line of JSON per Pop, with whole objects
    Json,
    /// Only for `replay`: one page with a timeline, for a browser
    Html,
    /// Only for `replay --at`
    Yaml,
}

/// A wrong call that clap cannot see. The exit code is 2.
#[derive(Debug)]
pub(crate) struct UsageError(pub(crate) String);

impl std::fmt::Display for UsageError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// A type as the user wrote it, and the one object of it that is wanted, if any.
#[derive(Debug, PartialEq)]
pub(crate) struct Target {
    pub(crate) type_name: String,
    pub(crate) name: Option<String>,
}

impl View {
    pub(crate) fn format(&self) -> Format {
        self.output.unwrap_or(Format::Pop)
    }

    fn check(&self, is_moment: bool) -> Result<(), UsageError> {
        let wrong = match self.output {
            Some(Format::Yaml) if !is_moment => "-o yaml is for replay --at; -o diff shows changes as YAML",
            Some(Format::Pop | Format::Brief | Format::Diff | Format::Html) if is_moment => {
                "--at needs -o yaml or -o json"
            }
            None | Some(Format::Pop) if !(self.focus.is_empty() && self.ignore.is_empty()) => {
                "--focus and --ignore need -o diff, brief, json or html"
            }
            _ => return Ok(()),
        };
        Err(UsageError(wrong.into()))
    }
}

impl Watch {
    /// The last age and the last size that were given.
    pub(crate) fn keep(&self) -> Keep {
        let limits = || self.keep.iter().rev();
        Keep { age: limits().find_map(|it| it.age), bytes: limits().find_map(|it| it.bytes) }
    }

    /// Checks what clap cannot, and reads the positional arguments.
    pub(crate) fn targets(&self) -> Result<Vec<Target>, UsageError> {
        self.view.check(false)?;
        if self.view.format() == Format::Html {
            return Err(UsageError(
                "-o html is for replay: watch with --record FILE, and replay that".into(),
            ));
        }
        let [state, record] =
            [&self.state, &self.record].map(|path| std::path::absolute(path.as_ref()?).ok());
        if state.is_some() && state == record {
            return Err(UsageError("--state and --record need a file each".into()));
        }
        if self.view.exit_code && !self.view.until_synced {
            return Err(UsageError("--exit-code needs --until-synced".into()));
        }
        targets(&self.targets)
    }
}

impl Replay {
    /// The same for a replay.
    pub(crate) fn targets(&self) -> Result<Vec<Target>, UsageError> {
        self.view.check(self.at.is_some())?;
        targets(&self.targets)
    }
}

fn targets(words: &[String]) -> Result<Vec<Target>, UsageError> {
    let Some((types, names)) = words.split_first() else { return Ok(Vec::new()) };
    let wrong = || {
        UsageError(format!("expected TYPE[,TYPE...] [NAME...] or TYPE/NAME..., not \"{}\"", words.join(" ")))
    };
    let pairs: Vec<(&str, Option<&str>)> = if types.contains('/') {
        let split = words.iter().map(|word| word.split_once('/').map(|(kind, name)| (kind, Some(name))));
        split.collect::<Option<_>>().ok_or_else(wrong)?
    } else {
        let types = types.split(',').filter(|kind| !kind.is_empty());
        match names {
            [] => types.map(|kind| (kind, None)).collect(),
            _ => types.flat_map(|kind| names.iter().map(move |name| (kind, Some(&**name)))).collect(),
        }
    };
    let is_bad = |&(kind, name): &(&str, Option<&str>)| {
        kind.is_empty()
            || kind.contains(',')
            || name.is_some_and(|name| name.is_empty() || name.contains('/'))
    };
    // `pods, cm` would otherwise wait for a Pod named cm.
    if pairs.is_empty() || pairs.iter().any(is_bad) || (types.ends_with(',') && !names.is_empty()) {
        return Err(wrong());
    }
    let target =
        |(kind, name): (&str, Option<&str>)| Target { type_name: kind.into(), name: name.map(Into::into) };
    Ok(pairs.into_iter().map(target).collect())
}

/// Rewrites what kubectl's users type, and clap would refuse or misread, into what clap takes.
pub(crate) fn normalize(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    const SWITCHES: [&str; 13] = [
        "--restore",
        "--children",
        "--dry-run",
        "--exit-code",
        "--net",
        "--insecure-skip-tls-verify",
        "-A",
        "--all-namespaces",
        "--watch-only",
        "--until-synced",
        "--show-managed-fields",
        "--show-secrets",
        "--show-noise",
    ];
    let (mut words, mut normal) = (words.peekable(), Vec::new());
    while let Some(word) = words.next() {
        let text = word.to_str().unwrap_or_default();
        let next = words.peek().and_then(|next| next.to_str()).unwrap_or_default();
        match text.split_once('=').unwrap_or((text, "")) {
            ("--", "") => return normal.into_iter().chain([word]).chain(words).collect(),
            ("-v" | "--verbose", "") if next.parse::<u8>().is_err() => normal.push("-v=4".into()),
            // As journalctl takes it.
            ("--at" | "--since" | "--until", "")
                if next.strip_prefix('-').is_some_and(|it| it.starts_with(char::is_numeric)) =>
            {
                normal.push(format!("{text}={next}").into());
                words.next();
            }
            ("-vv" | "-vvv", "") => normal.push("-v=9".into()),
            // Else this would wait for an object named false.
            ("--emit-replaced", "") if matches!(next, "true" | "false") => {
                normal.push(format!("--emit-replaced={next}").into());
                words.next();
            }
            (switch, "true") if SWITCHES.contains(&switch) => normal.push(switch.into()),
            (switch, "false") if SWITCHES.contains(&switch) => normal.retain(|earlier| earlier != switch),
            _ => normal.push(word),
        }
    }
    normal
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<String, UsageError> {
        let words: Vec<_> = line.split(' ').map(String::from).collect();
        let show = |target: Target| format!("{}/{}", target.type_name, target.name.unwrap_or_default());
        Ok(targets(&words)?.into_iter().map(show).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn types_and_names_are_read_as_kubectl_reads_them() {
        assert_eq!(read("cm,deploy").unwrap(), "cm/ deploy/");
        assert_eq!(read("cm,svc a b").unwrap(), "cm/a cm/b svc/a svc/b");
        assert_eq!(read("cm/a clusterrole/system:node").unwrap(), "cm/a clusterrole/system:node");
        for wrong in ["cm/a b", "cm a/b", "cm/", "/a", "cm/a/b", "cm,svc/a", ",", "pods, cm"] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn v_works_with_and_without_a_level() {
        for (line, level) in
            [("-v watch cm", 4), ("watch -v cm", 4), ("watch cm -v 2", 2), ("watch cm --v=6", 6)]
        {
            let words = ["deltas"].into_iter().chain(line.split(' ')).map(OsString::from);
            assert_eq!(Cli::try_parse_from(normalize(words)).unwrap().verbosity, level);
        }
    }

    #[test]
    fn a_switch_takes_a_value_as_in_kubectl() {
        let line =
            "deltas watch cm --all-namespaces=true --show-secrets --show-secrets=false --emit-replaced false";
        let cli = Cli::try_parse_from(normalize(line.split(' ').map(OsString::from))).unwrap();
        let Command::Watch(Watch { targets, view, .. }) = cli.command else { panic!() };
        assert_eq!(targets, ["cm"]);
        assert!(view.all_namespaces && !view.show_secrets && !view.emit_replaced);
    }
}
