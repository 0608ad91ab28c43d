//! Reading a launch's recorded memory by name or address, without a replay.

use bytemuck::Pod;

use super::anchor::Anchor;
use super::location::check_type;
use super::{Location, Part};
use crate::error::{Error, Result};
use crate::model::ValueType;
use crate::recording::{Allocation, Global, Launch, Snapshot};

impl Launch {
    /// The content before and after the launch, from `at` to the end of its allocation or global.
    ///
    /// ```no_run
    /// let launch = offload_rr::Recording::open("run.rr")?.launch(0)?;
    /// std::io::copy(&mut launch.snapshot_at("y")?.before().reader(), &mut std::io::stdout())?;
    /// let result: Vec<f32> = launch.values_after("y")?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If nothing was recorded there, or several things have that name. [`Error::NoSuchName`] lists the names that there are.
    pub fn snapshot_at(&self, at: impl Into<Location>) -> Result<Snapshot> {
        self.rest_of_part(&at.into()).map(|part| part.snapshot)
    }

    /// The values that the kernel found there.
    ///
    /// # Errors
    /// As for [`snapshot_at`](Self::snapshot_at) and [`Content::values`](crate::Content::values), and if they are known to be numbers of another type.
    pub fn values_before<T: Pod>(&self, at: impl Into<Location>) -> Result<Vec<T>> {
        self.typed_snapshot::<T>(&at.into())?.before().values()
    }

    /// The values that it left there.
    ///
    /// # Errors
    /// As for [`values_before`](Self::values_before), and [`Error::NoOutput`].
    pub fn values_after<T: Pod>(&self, at: impl Into<Location>) -> Result<Vec<T>> {
        self.check_has_output()?;
        let no_output = || Error::NoOutput {
            index: self.index(),
            reason: "its recorder did not save what it left there".to_owned(),
        };
        self.typed_snapshot::<T>(&at.into())?.after().ok_or_else(no_output)?.values()
    }

    fn typed_snapshot<T: 'static>(&self, at: &Location) -> Result<Snapshot> {
        let part = self.rest_of_part(at)?;
        check_type(&part, ValueType::of::<T>()).map(|()| part.snapshot)
    }

    fn rest_of_part(&self, at: &Location) -> Result<Part> {
        let (part, start) = at.find_in(self)?.ok_or_else(|| match &at.anchor {
            Anchor::Name(name) | Anchor::Global { name, .. } => {
                let names = self
                    .allocations()
                    .filter_map(Allocation::name)
                    .chain(self.globals().iter().map(Global::name));
                Error::NoSuchName {
                    name: name.clone(),
                    available: names.map(str::to_owned).collect(),
                }
            }
            Anchor::Addr(_) | Anchor::Argument(_) => Error::invalid(
                "nothing was recorded at that address; use one in an allocation or a global",
            ),
        })?;
        let offset = start.saturating_add(at.offset);
        Ok(Part {
            snapshot: part.snapshot.slice(offset, part.len().saturating_sub(offset))?,
            ..part
        })
    }
}
