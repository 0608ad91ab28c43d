//! Checking launch after launch, without looking twice at what they share.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;

use super::image::ImageFacts;
use super::{Finding, content, device, libraries};
use crate::device::Device;
use crate::error::Result;
use crate::openmp::TargetRequest;
use crate::recording::{Content, Launch};
use crate::verify::KnownUses;

/// Gives what [`Launch::check`] gives, and opens each device and reads each image only once.
///
/// ```no_run
/// use offload_rr::{Checker, Recording};
///
/// let mut checker = Checker::new();
/// for launch in Recording::open("run.rr")?.launches() {
///     println!("{:?}", checker.check(&launch?));
/// }
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Checker {
    device_name: Option<String>,
    devices: HashMap<String, Result<Device, Finding>>,
    /// By the store and the digest of each image, since one rank's copy may be damaged and another's whole.
    damage: HashMap<(PathBuf, u128), Option<Finding>>,
    /// By the device, the image's digest, and the paths of the runtime and libraries that it was recorded with.
    images: HashMap<(String, u128, Vec<String>), ImageFacts>,
    uses: KnownUses,
    runtimes: HashMap<String, Option<Finding>>,
}

impl Checker {
    /// Checks each launch for the device that its image calls for.
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks all launches for the device of this name.
    pub fn on(device: &str) -> Self {
        Self { device_name: Some(device.to_owned()), ..Self::default() }
    }

    /// The worst finding comes first.
    pub fn check(&mut self, launch: &Launch) -> Vec<Finding> {
        let mut findings = self.check_content(launch);
        if !launch.images().is_empty() {
            findings.extend(self.check_device(launch).unwrap_or_else(|finding| vec![finding]));
        }
        findings.sort_by_key(|finding| Reverse(finding.severity));
        findings.dedup();
        findings
    }

    pub(super) fn check_content(&mut self, launch: &Launch) -> Vec<Finding> {
        let damage =
            launch.images().iter().filter_map(|image| self.find_damage(launch, image.content()));
        let damage: Vec<_> = damage.collect();
        [damage, content::check(launch, &mut self.uses)].concat()
    }

    fn find_damage(&mut self, launch: &Launch, image: &Content) -> Option<Finding> {
        let read = || image.for_each_stored(|_, _| Ok(())).err().map(Finding::from);
        match image.digest() {
            Ok(digest) => {
                self.damage.entry((launch.path().to_owned(), digest)).or_insert_with(read).clone()
            }
            Err(error) => Some(error.into()),
        }
    }

    fn check_device(&mut self, launch: &Launch) -> Result<Vec<Finding>, Finding> {
        let name = self.device_name.clone().map_or_else(|| launch.replay_device_name(None), Ok)?;
        let opened = self.devices.entry(name.clone()).or_insert_with(|| Ok(Device::open(&name)?));
        let (device, request) = (opened.clone()?, launch.call.request());
        let mut findings = device::check(launch, &device);
        if let Some(request) = request {
            let known = self.runtimes.entry(request.runtime.clone());
            findings.extend(known.or_insert_with(|| libraries::check_runtime(request)).clone());
        }
        let paths =
            |it: &TargetRequest| it.libraries.iter().chain([&it.runtime]).cloned().collect();
        for (index, image) in launch.images().iter().enumerate() {
            let key =
                (name.clone(), image.content().digest()?, request.map(paths).unwrap_or_default());
            let facts = match self.images.entry(key) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(ImageFacts::read(image, request, &device)?),
            };
            findings.extend(facts.check(launch, index)?);
        }
        Ok(findings)
    }
}
