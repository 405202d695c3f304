//! The operator's reads when they are tracked: Parts by an index, and Settings by a selector and by name.

use kube::core::Selector;
use kube_informer::{Context, Error};

use crate::coverage::Case;
use crate::fairness;
use crate::ledger::Reading;
use crate::objects::{App, Decoded, Kind, NAMESPACE, Object, by_name, key_of};
use crate::reconcile::Operator;

pub(crate) async fn read(
    operator: &Operator,
    ctx: &Context<App>,
    name: usize,
    app: Option<Object>,
) -> Result<Reading, Error> {
    let (caches, selector) = (&operator.caches, Selector::from_iter([("link".to_owned(), name.to_string())]));
    let parts = by_name(ctx.indexed(&caches.parts_of, &name).await?.iter().map(|part| part.state()));
    let settings = ctx.matching(&caches.settings, Some(NAMESPACE), &selector).await?;
    let mut settings = by_name(settings.iter().map(|setting| setting.state()));
    if let Some(Object { link, .. }) = app {
        let was_cached = fairness::exempt(|| caches.settings.get(key_of(link)).is_some());
        let revisions_before = operator.world.lock().server.history(Kind::Setting).len();
        settings[link] = ctx.get(&caches.settings, key_of(link)).await?.map(|setting| setting.state());

        let world = &mut *operator.world.lock();
        let meanwhile = &world.server.history(Kind::Setting)[revisions_before - 1..];
        if settings[link].is_none() && meanwhile.iter().all(|revision| revision.objects[link].is_some()) {
            world.fail(format!(
                "promise 9: process {} reads Setting {} as absent",
                operator.process,
                key_of(link)
            ));
        }
        world.coverage.count_if(settings[link].is_none(), Case::TrackedAbsence);
        world.coverage.count_if(settings[link].is_some() && !was_cached, Case::TrackedLateObject);
    }
    operator.world.lock().coverage.count(Case::TrackedReads);
    Ok(Reading { app, parts, settings })
}
