//! The two ways to go on with no GPU: `fallback`, and a dry run on a login node.

use std::env::consts::{ARCH, OS};

use crate::environment::{Device, Limit, Scope, fallback_device};
use crate::gpu::{Inventory, Vendor};
use crate::probe::Probe;
use crate::select::{Doubt, EmptiedMask, Launch, Warning, takes_no_display_adapter};

/// A probe that asks no driver, if the variables alone say that the launch will fall back. That wakes
/// no card, and a driver that hangs cannot hold up a job that is not to use it.
pub(super) fn without_a_driver(launch: &Launch) -> Option<Probe> {
    if !launch.wants_fallback() || launch.is_simulated() {
        return None;
    }
    let probe = Probe::without_drivers(&launch.env);
    let inventory = probe.inventory();
    // A vendor that ranks before the one on the bus may turn out to have GPUs after all.
    let likely = inventory.vendor_for(launch.policy.rules.vendor);
    let none_granted = Vendor::all()
        .filter(|&vendor| match launch.policy.rules.vendor {
            Some(wanted) => vendor == wanted,
            None => vendor <= likely,
        })
        .all(|vendor| {
            let scope = Scope::of(&launch.env, launch.placement.as_ref(), inventory, vendor);
            // What to say of a job that may own GPUs depends on whether the driver shows any.
            scope.is_ok_and(|scope| scope.none_granted() && scope.limit != Limit::Unknown)
        });
    none_granted.then_some(probe)
}

/// Where the command runs instead, and why. There is no device in a dry run that has no driver to ask.
pub(super) fn without_gpus(
    launch: &Launch,
    inventory: &Inventory,
    scope: &Scope,
) -> Option<(Option<Device>, Warning)> {
    if launch.wants_fallback() {
        if let Some(doubt) = Doubt::of(launch, inventory, scope) {
            return Some(fall_back(launch, |device| Warning::InDoubt(doubt, device)));
        }
        if scope.none_granted() {
            return Some(fall_back(launch, |device| {
                match EmptiedMask::of(launch, scope) {
                    Some(mask) => Warning::MaskEmptied(mask, device),
                    None => Warning::NoneGranted(device),
                }
            }));
        }
        if scope.may_fall_back(inventory, launch.job().is_some()) {
            return Some(fall_back(launch, |device| match inventory.platform {
                Some(platform) => Warning::CannotProbe(platform, device),
                None => Warning::NoneFound(device),
            }));
        }
        if inventory.has_only_display_adapters()
            && takes_no_display_adapter(launch, inventory, scope)
        {
            return Some(fall_back(launch, Warning::OnlyDisplayAdapters));
        }
    }
    let driver = inventory.driver(scope.vendor);
    let has_no_driver =
        driver.is_none_or(|driver| driver.fault.as_ref().is_some_and(|fault| fault.missing));
    let has_other_gpus = inventory.vendors_besides(scope.vendor).next().is_some();
    (launch.dry_run && has_no_driver && !has_other_gpus)
        .then_some((None, Warning::DryRunWithoutDriver))
}

fn fall_back(launch: &Launch, why: impl FnOnce(Device) -> Warning) -> (Option<Device>, Warning) {
    let device = fallback_device(OS, ARCH, &launch.command_env());
    (Some(device), why(device))
}
