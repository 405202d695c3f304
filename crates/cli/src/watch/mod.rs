//! `watch`: connect, list, and then print Pops until asked to stop.

mod consumer;
mod notices;
mod source;

use std::{pin::pin, sync::Arc};

use anyhow::Result;
use kube_informer_recording::Writer;
use parking_lot::Mutex;

use crate::{
    args::{Connection, Target, UsageError, Watch},
    cluster::ApiServer,
    render::summary::Summary,
    state::{Scope, State},
    stderr::{self, say},
    stdout::PipeClosed,
    stop::{self, Worker},
    text::count,
    timeline::{
        mask,
        object::{Object, stack_for},
    },
    types::is_secret,
};
use consumer::Consumer;
use notices::Notices;
use source::Source;

/// All that is settled before the first list is asked for.
struct Plan {
    server: ApiServer,
    sources: Vec<Source>,
    state: Option<State>,
    recorder: Option<Writer>,
}

pub(crate) async fn run(args: Watch, connection: Connection) -> Result<()> {
    let targets = args.view.targets(&args.targets)?;
    let [state, record] = [&args.state, &args.record].map(|path| std::path::absolute(path.as_ref()?).ok());
    if state.is_some() && state == record {
        return Err(UsageError("--state and --record need a file each".into()).into());
    }
    let mut signalled = pin!(stop::signalled()?);
    let time_is_up = stop::after(args.view.run_for);
    let args = Arc::new(args);

    // A task, because a credential plugin blocks its thread. `--for` does not cut this short: a server that
    // never answers is a failure, not a quiet cluster.
    let Plan { server, sources, state, recorder } = tokio::select! {
        plan = tokio::spawn(plan(targets, args.clone(), connection)) => plan??,
        () = &mut signalled => return Ok(()),
    };
    let mut asked_to_stop = pin!(async {
        tokio::select! {
            () = signalled => Ok(()),
            () = time_is_up => Ok(()),
            () = stop::pipe_closed() => Err(PipeClosed.into()),
        }
    });
    if !args.view.show_secrets {
        mask_messages(&sources);
    }

    let mut notices = Notices::new(sources.iter().map(|it| (it, it.start(&server.cluster, &args))));
    tokio::select! {
        listed = notices.first_lists(&server) => listed?,
        reason = &mut asked_to_stop => {
            return reason.inspect(|()| say("stopped before the first list was complete; nothing was printed"));
        }
    }

    // On a terminal, the progress line has to be gone before the first Pop is printed.
    stderr::flush();
    let summary = Arc::new(Mutex::new(Summary::default()));
    let consumer = Consumer {
        sources: sources.clone(),
        view: args.view.clone(),
        state,
        recorder,
        summary: summary.clone(),
    };
    let worker = Worker::spawn(stack_for(args.view.max_depth), |stop| consumer.run(stop))?;
    let watching = async {
        tokio::select! {
            reason = asked_to_stop => reason,
            failure = notices.follow() => Err(failure),
        }
    };
    worker.run_until(watching).await?;
    notices.report();

    summary.lock().lines(Some(notices.relists())).into_iter().for_each(say);
    let queued: usize = sources.iter().map(|source| source.fifo.len()).sum();
    if queued > 0 && !args.view.until_synced {
        say(format!("left in the queue: {}", count(queued as u64, "key")));
    }
    Ok(())
}

async fn plan(targets: Vec<Target>, args: Arc<Watch>, connection: Connection) -> Result<Plan> {
    let server = ApiServer::connect(&connection).await?;
    let identity = async { if args.state.is_some() { server.identity().await.map(Some) } else { Ok(None) } };
    let (catalog, identity) = tokio::join!(server.discover(), identity);
    let namespace = match connection.namespace.as_deref() {
        _ if args.view.all_namespaces => "",
        None | Some("") => server.cluster.default_namespace(),
        Some(namespace) => namespace,
    };
    let sources = Source::all(&targets, &catalog?, namespace, &args)?;

    let mut state = None;
    if let Some((path, cluster)) = args.state.as_ref().zip(identity?) {
        let scope = Scope { cluster, watches: sources.iter().map(|it| it.selection.clone()).collect() };
        for known in state.insert(State::open(path, scope, args.view.max_depth)?).known() {
            let (source, key, placeholder) = known?;
            sources[source].known.insert(key, placeholder);
        }
    }
    let recorder = args.record.as_ref().map(Writer::append).transpose()?;
    Ok(Plan { server, sources, state, recorder })
}

/// A server's or a proxy's message can quote a Secret.
fn mask_messages(sources: &[Source]) {
    let stores: Vec<_> =
        sources.iter().filter(|it| is_secret(&it.resource)).map(|it| it.known.clone()).collect();
    if !stores.is_empty() {
        stderr::redact_with(move |line| {
            let secrets = stores.iter().flat_map(|store| store.list());
            mask::message(line, secrets.flat_map(|secret| mask::spellings(&Object::Packed(secret).value())))
        });
    }
}
