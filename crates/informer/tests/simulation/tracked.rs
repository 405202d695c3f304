//! The operator's reads when they are tracked: Parts by an index or a selector, and Settings by a selector and by name.

use kube::core::Selector;
use kube_informer::{Context, Error};

use crate::coverage::Case;
use crate::fairness;
use crate::ledger::Reading;
use crate::objects::{App, Decoded, Kind, NAMESPACES, Object, WholeSetting, by_name, key_of, namespace_of};
use crate::plan::Scope;
use crate::reconcile::Operator;

pub(crate) struct ReadFailed {
    /// The informer is down, and so the key is woken when it is back, even if the reconcile succeeds.
    pub(crate) wakes_key: bool,
}

pub(crate) async fn read(
    operator: &Operator,
    ctx: &Context<App>,
    name: usize,
    app: Option<Object>,
) -> Result<Reading, ReadFailed> {
    let Operator { caches, plan, world, process } = operator;
    let failed = |error: Error, wakes_key: bool| {
        world.lock().trace(format_args!("process {process} cannot read: {error}"));
        // The tracked reads of a key that is gone are dropped.
        ReadFailed { wakes_key: wakes_key && app.is_some() }
    };
    let namespace = Some(NAMESPACES[namespace_of(name)]);
    let selector = Selector::from_iter([("link".to_owned(), name.to_string())]);
    // An index needs every namespace.
    let parts = match plan.scope {
        Scope::Default => ctx.indexed(&caches.parts_of, &name).await,
        _ => ctx.matching(&caches.parts, namespace, &selector).await,
    };
    let parts = parts.map_err(|error| failed(error, !caches.parts.status().is_live()))?;
    operator.check_parts(name);

    let settings = ctx.matching(&caches.settings, namespace, &selector).await;
    let settings = settings.map_err(|error| failed(error, !caches.settings.status().is_live()))?;
    let mut settings = by_name(settings.iter().map(|setting| setting.state()));
    if let Some(Object { link, .. }) = app {
        // The status is that of all the informer's namespaces.
        let tells = plan.fetch_watches.is_none() && plan.scope == Scope::Default;
        let setting = read_by_name(operator, ctx, link).await;
        settings[link] =
            setting.map_err(|error| failed(error, tells && !caches.settings.status().is_live()))?;
    }
    world.lock().coverage.count(Case::TrackedReads);
    Ok(Reading { app, parts: by_name(parts.iter().map(|part| part.state())), settings })
}

async fn read_by_name(operator: &Operator, ctx: &Context<App>, name: usize) -> Result<Option<Object>, Error> {
    let (informer, key) = (&operator.caches.settings, key_of(name));
    let was_cached = fairness::exempt(|| informer.get(&key).is_some());
    let revisions_before = operator.world.lock().server.history(Kind::Setting).len();
    let fetches = operator.plan.fetch_watches.is_some();
    let setting = match fetches {
        true => ctx.fetch::<WholeSetting>(&key).await?.map(|setting| setting.state()),
        false => ctx.get(informer, &key).await?.map(|setting| setting.state()),
    };

    let world = &mut *operator.world.lock();
    let meanwhile = &world.server.history(Kind::Setting)[revisions_before - 1..];
    if setting.is_none() && meanwhile.iter().all(|revision| revision.objects[name].is_some()) {
        world.fail(format!("promise 9: process {} reads Setting {key} as absent", operator.process));
    }
    world.coverage.count_if(fetches, Case::Fetch);
    world.coverage.count_if(setting.is_none(), Case::TrackedAbsence);
    world.coverage.count_if(setting.is_some() && !was_cached && !fetches, Case::TrackedLateObject);
    Ok(setting)
}
