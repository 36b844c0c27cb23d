//! The two ways to go on with no GPU: `fallback`, and a dry run on a login node.

use std::env::consts::{ARCH, OS};

use super::{Grant, Invocation};
use crate::environment::{Device, Limit, Scope, fallback_device};
use crate::gpu::{Inventory, Vendor};
use crate::probe::Probe;
use crate::select::{Choice, Context, Doubt, EmptiedMask, Warning, takes_no_display_adapter};

/// Falls back if the variables alone say that no GPU was granted. That wakes no card, and a driver
/// that hangs cannot hold up a job that is not to use it.
pub(super) fn before_any_driver(invocation: &Invocation) -> Option<(Probe, Grant)> {
    let context = &invocation.context;
    if !context.wants_fallback() || invocation.is_simulated() {
        return None;
    }
    let probe = Probe::without_drivers(&context.env);
    let inventory = probe.inventory();
    // A vendor that ranks before the one on the bus may turn out to have GPUs after all.
    let likely = inventory.vendor_for(context.policy.rules.vendor);
    let none_granted = Vendor::all()
        .filter(|&vendor| match context.policy.rules.vendor {
            Some(wanted) => vendor == wanted,
            None => vendor <= likely,
        })
        .all(|vendor| {
            let scope = Scope::of(&context.env, context.placement.as_ref(), inventory, vendor);
            // What to say of a job that may own GPUs depends on whether the driver shows any.
            scope.is_ok_and(|scope| scope.none_granted() && scope.limit != Limit::Unknown)
        });
    let scope = none_granted.then(|| context.scope(inventory))?.ok()?;
    Some((probe, with_none_granted(context, &scope)))
}

pub(super) fn without_gpus(
    invocation: &Invocation,
    inventory: &Inventory,
    scope: &Scope,
) -> Option<Grant> {
    let context = &invocation.context;
    if context.wants_fallback() {
        if let Some(doubt) = Doubt::of(context, inventory, scope) {
            return Some(fall_back(context, |device| Warning::InDoubt(doubt, device)));
        }
        if scope.none_granted() {
            return Some(with_none_granted(context, scope));
        }
        if scope.may_fall_back(inventory, context.job.is_some()) {
            return Some(fall_back(context, |device| match inventory.platform {
                Some(platform) => Warning::CannotProbe(platform, device),
                None => Warning::NoneFound(device),
            }));
        }
        if inventory.has_only_display_adapters()
            && takes_no_display_adapter(context, inventory, scope)
        {
            return Some(fall_back(context, Warning::OnlyDisplayAdapters));
        }
    }
    let driver = inventory.driver(scope.vendor);
    let has_no_driver =
        driver.is_none_or(|driver| driver.fault.as_ref().is_some_and(|fault| fault.missing));
    let has_other_gpus = inventory.vendors_besides(scope.vendor).next().is_some();
    (invocation.dry_run && has_no_driver && !has_other_gpus)
        .then(|| grant(None, Warning::DryRunWithoutDriver))
}

fn with_none_granted(context: &Context, scope: &Scope) -> Grant {
    fall_back(context, |device| match EmptiedMask::of(context, scope) {
        Some(mask) => Warning::MaskEmptied(mask, device),
        None => Warning::NoneGranted(device),
    })
}

fn fall_back(context: &Context, why: impl FnOnce(Device) -> Warning) -> Grant {
    let device = fallback_device(OS, ARCH, &context.command_env());
    grant(Some(device), why(device))
}

fn grant(device: Option<Device>, warning: Warning) -> Grant {
    Grant {
        choice: Choice {
            warnings: vec![warning],
            ..Choice::default()
        },
        device,
        claim: None,
    }
}
