//! Claims and storage classes.

use serde_json::Value;

use super::spelling::SUBDOMAIN;
use super::{amount, changed_fields};
use crate::embedded::field::Field;

pub(super) fn claim(spec: &Field<'_>) {
    if let Some(modes) = spec.at("accessModes").required() {
        for mode in modes.items() {
            modes.holding(mode.value).one_of(&[
                "ReadOnlyMany",
                "ReadWriteMany",
                "ReadWriteOnce",
                "ReadWriteOncePod",
            ]);
        }
    }
    let size = spec.at("resources").keyed("storage", &spec.value["resources"]["requests"]["storage"]);
    if let Some(size) = size.required().filter(|size| amount(size.value).is_some_and(|bytes| bytes <= 0)) {
        size.invalid("must be greater than zero");
    }
    SUBDOMAIN.check(&spec.at("storageClassName"));
    spec.at("volumeMode").one_of(&["Block", "Filesystem"]);
}

pub(super) fn claim_change(claim: &Field<'_>, old: &Value) {
    let spec = claim.at("spec");
    let (former, is_bound) = (&old["spec"], old["status"]["phase"] == "Bound");
    let mut mutable = vec!["volumeAttributesClassName"];
    mutable.extend(["volumeName", "storageClassName"].into_iter().filter(|once| former[once].is_null()));
    mutable.extend(is_bound.then_some("resources"));
    let changed = changed_fields(spec.value, former, &mutable);
    if !changed.is_empty() {
        spec.forbidden(format_args!(
            "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound \
             claims; this update changes {}",
            changed.join(", ")
        ));
    }
    // A real server leaves `spec` out of this path.
    claim.holding(spec.value).immutable(former, &["volumeMode"]);
    // A request that could not be met may be lowered again, but not to what the volume already has.
    let size = spec.at("resources.requests.storage");
    let (before, capacity) =
        (&former["resources"]["requests"]["storage"], &old["status"]["capacity"]["storage"]);
    if amount(size.value).is_some_and(|size| Some(size) < amount(before) && Some(size) <= amount(capacity)) {
        size.forbidden("field can not be less than status.capacity");
    }
}

pub(super) fn class_change(class: &Field<'_>, old: &Value) {
    for name in ["parameters", "provisioner", "reclaimPolicy"]
        .into_iter()
        .filter(|name| class.value[name] != old[name])
    {
        class.at(name).forbidden(format_args!("updates to {name} are forbidden"));
    }
    class.immutable(old, &["volumeBindingMode"]);
}
