//! `watch`: connect, list, and then print Pops until asked to stop.

mod backlog;
mod consumer;
mod departures;
mod earlier;
mod held;
mod notices;
mod printer;
mod queues;
mod recorder;
mod source;
mod supervisor;
mod wanted;

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Result, ensure};
use kube_informer_recording::Resource;
use parking_lot::Mutex;

use self::consumer::{Consumer, Output};
use self::departures::Departures;
use self::printer::Printer;
use self::queues::Queues;
use self::recorder::{Recorder, Start};
use self::source::{Source, SourceFactory};
use self::supervisor::Supervisor;
use self::wanted::{Reason, Spec, Wanted};
use crate::args::{Connection, Format, Target, Watch};
use crate::cluster::ApiServer;
use crate::render::narrator::Narrator;
use crate::render::summary::Verdict;
use crate::state::{ClusterId, Scope, State};
use crate::stderr::{self, say};
use crate::stdout::PipeClosed;
use crate::stop::{self, Worker};
use crate::timeline::family::Family;
use crate::timeline::mask::Masker;
use crate::timeline::object::stack_for;
use crate::types::Catalog;

/// All that is settled before the first list is asked for.
struct Plan {
    server: Arc<ApiServer>,
    wanted: Wanted,
    factory: SourceFactory,
    /// Those that the server has, and those that only the state file still has.
    sources: [Vec<Source>; 2],
    state: Option<State>,
    recorder: Option<Recorder>,
}

pub(crate) async fn run(args: Watch, connection: Connection) -> Result<Verdict> {
    let targets = args.targets()?;
    let mut signalled = pin!(stop::signalled()?);
    let time_is_up = stop::after(args.view.run_for);
    let args = Arc::new(args);

    // A task, because a credential plugin blocks its thread. `--for` does not cut this short: a server that
    // never answers is a failure, not a quiet cluster.
    let Plan { server, wanted, factory, sources, state, recorder } = tokio::select! {
        plan = tokio::spawn(plan(targets, args.clone(), connection)) => plan??,
        () = &mut signalled => return Ok(Verdict::Unknown),
    };
    let mut asked_to_stop = pin!(async {
        tokio::select! {
            () = signalled => Ok(()),
            () = time_is_up => Ok(()),
            () = stop::pipe_closed() => Err(PipeClosed.into()),
        }
    });
    let masker = factory.masker.clone();
    if !args.view.show_secrets {
        // A server's or a proxy's message can quote a Secret.
        let masker = masker.clone();
        stderr::redact_with(move |line| masker.message(&line));
    }

    let ((tell, news), is_wide) = (tokio::sync::mpsc::unbounded_channel(), wanted.is_wide());
    let mut supervisor = Supervisor::start(server.clone(), wanted, factory, sources, tell);
    // Among all kinds, a slow one must not hold back the others.
    if !is_wide {
        tokio::select! {
            listed = supervisor.first_lists() => listed?,
            reason = &mut asked_to_stop => {
                return reason.inspect(|()| say("stopped before the first list was complete; nothing was printed")).map(|()| Verdict::Unknown);
            }
        }
    }

    let (narrator, stack) = (Narrator::new(&args.view), stack_for(args.view.max_depth));
    let (summary, is_resumed) = (narrator.summary.clone(), state.as_ref().is_some_and(|it| !it.is_new()));
    let damage = state.as_ref().and_then(State::damage);
    damage.iter().for_each(say);
    let state = state.map(|state| Arc::new(Mutex::new(state)));
    let printer = Printer::new(narrator, state.clone().filter(|_| !args.dry_run));
    let (output, printing) = match &args.record {
        Some(path) => {
            let (sender, receiver) = backlog::beside(path);
            (Output::Behind(sender), Some(Worker::spawn(stack, |stop| printer.run(receiver, stop))?))
        }
        None => (Output::Direct(Box::new(printer)), None),
    };
    let consumer = Consumer {
        args: args.clone(),
        masker,
        departures: Departures::new(server),
        family: args.view.children.then(Family::default),
        state,
        is_resumed,
        recorder,
        drafts_due: None,
        output,
        queues: Queues::new(news, !is_wide),
    };
    let consuming = Worker::spawn(stack, |stop| consumer.run(stop))?;
    let watching = async {
        tokio::select! {
            reason = asked_to_stop => reason,
            failure = supervisor.follow() => Err(failure),
        }
    };
    match printing {
        Some(printing) => printing.run_behind(consuming, watching).await?,
        None => consuming.run_until(watching).await?,
    }
    supervisor.catch_up();

    let (mut summary, missing) = (summary.lock(), supervisor.given_up());
    summary.may_lack_a_change |= damage.is_some();
    summary.lines(Some(supervisor.notices.relists())).into_iter().for_each(say);
    ensure!(missing.is_empty() || !args.view.until_synced, "the first list lacks {}", missing.join(", "));
    Ok(summary.verdict())
}

async fn plan(targets: Vec<Target>, args: Arc<Watch>, connection: Connection) -> Result<Plan> {
    let server = Arc::new(ApiServer::connect(&connection).await?);
    let has_files = args.state.is_some() || args.record.is_some();
    let identity = async { if has_files { server.identity().await.map(Some) } else { Ok(None) } };
    let (catalog, identity) = tokio::join!(server.discover(), identity);
    let given = connection.namespace.as_deref().filter(|name| !name.is_empty() && !args.view.all_namespaces);
    let namespace =
        given.unwrap_or(if args.view.all_namespaces { "" } else { server.cluster.default_namespace() });
    let (mut wanted, catalog) = (Wanted::new(targets, namespace, given.is_some(), &args.view), catalog?);
    // A Role cannot grant this, and one who has all rights in the namespace has asked for no more.
    if wanted.has_the_namespace(&catalog) && server.forbids_watching_namespace(namespace).await {
        say(format!("going on without the Namespace {namespace} itself, which this user may not list"));
        wanted.leave_out_the_namespace();
    }
    let specs = wanted.specs(&catalog, true)?;
    for group in catalog.unavailable.iter().filter(|_| wanted.is_wide()) {
        say(format!("going on without {group}: its discovery has failed"));
    }

    let masker =
        Arc::new(Masker::new(has_files || !matches!(args.view.format(), Format::Pop | Format::Brief)));
    let mut factory = SourceFactory {
        cluster: args.shard.map_or_else(|| server.cluster.clone(), |shard| server.cluster.shard(shard)),
        args: args.clone(),
        masker: masker.clone(),
        restored: Default::default(),
    };
    let (mut state, identity) = (None, identity?);
    if let Some((path, cluster)) = args.state.as_ref().zip(identity.clone()) {
        let watches = specs.iter().map(|spec| spec.selection.clone()).collect();
        let scope = Scope {
            cluster,
            watches,
            groups: Some(wanted.groups(&catalog)),
            shard: args.shard.map(|it| it.to_string()),
        };
        for (selection, known) in
            state.insert(State::open(path, scope, args.view.max_depth, masker, args.dry_run)?).known()?
        {
            factory.restored.entry(selection).or_default().push(known);
        }
    }
    let served: Vec<Source> = specs.into_iter().map(|spec| factory.source(spec, false)).collect();
    let gone = vanished(&factory, state.as_ref(), &catalog)?
        .into_iter()
        .map(|spec| factory.source(spec, false))
        .collect();
    let open = |(path, cluster): (&PathBuf, ClusterId)| {
        let start = Start {
            cluster,
            scope: wanted.scope(args.shard),
            resumed: state.as_ref().is_some_and(|state| !state.is_new()),
            undiscovered: if wanted.is_wide() { catalog.unavailable.clone() } else { Vec::new() },
        };
        Recorder::open(path, args.keep(), start, (!args.view.show_secrets).then(|| factory.masker.clone()))
    };
    let recorder = args.record.as_ref().zip(identity).map(open).transpose()?;
    Ok(Plan { server, wanted, factory, sources: [served, gone], state, recorder })
}

/// The kinds of which the state file has objects, and which the server certainly no longer has.
fn vanished(factory: &SourceFactory, state: Option<&State>, catalog: &Catalog) -> Result<Vec<Spec>> {
    let mut specs: Vec<Spec> = Vec::new();
    for selection in
        factory.restored.iter().filter(|(_, known)| !known.is_empty()).map(|(selection, _)| selection)
    {
        let Some(object) = state.map(|state| state.any_object(selection)).transpose()?.flatten() else {
            continue;
        };
        let (plural, group) = selection.resource.split_once('.').unwrap_or((&selection.resource, ""));
        let [version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
        let version = version.rsplit('/').next().unwrap_or_default();
        let resource =
            Resource::new(group, version, kind, plural, !object["metadata"]["namespace"].is_null());
        if catalog.preferred(&resource).is_none() && catalog.knows_group_of(&resource) {
            specs.push(Spec { resource, selection: selection.clone(), reason: Reason::Grouped });
        }
    }
    Ok(specs)
}
