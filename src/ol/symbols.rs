//! Where a program's variables are, which a recorder has to know.

use super::Program;
use crate::error::{Error, Result};
use crate::image::{GpuImage, SharedObject, Symbols};
use crate::model::{AddrRange, DeviceAddr};
use crate::shared::loaded;
use crate::support::bytes::to_usize;

impl Program {
    /// Notes the pointers that the loader has stored in the image. Later, they cannot be told from those of a kernel.
    ///
    /// # Safety
    /// The program has just been loaded, and nothing is using it.
    pub(super) unsafe fn note_fresh_symbols(&self) -> Result<()> {
        let symbols = if self.device().is_host() {
            // SAFETY: the caller says that it is fresh.
            unsafe { self.fresh_symbols_on_host() }?
        } else {
            self.fresh_symbols_on_gpu()?
        };
        if let Some(symbols) = symbols {
            self.0.fresh_symbols.get_or_init(|| symbols);
        }
        Ok(())
    }

    /// Its symbols, with the pointers that the loader has stored.
    pub(crate) fn symbols(&self) -> Result<Symbols> {
        match self.0.fresh_symbols.get() {
            Some(symbols) => Ok(symbols.clone()),
            None if self.device().is_host() => {
                Err(Error::bad_image("it has no function of its own; export a kernel"))
            }
            None => self.symbols_on_gpu(&GpuImage::parse(self.image())?),
        }
    }

    /// Its symbols without those pointers. `image` is its own.
    pub(crate) fn symbols_on_gpu(&self, image: &GpuImage<'_>) -> Result<Symbols> {
        image.symbols(&self.0.code_objects, |name| self.global_range(name))
    }

    /// Returns `None` for an image without such pointers, whose symbols can be looked up at any time.
    fn fresh_symbols_on_gpu(&self) -> Result<Option<Symbols>> {
        let image = GpuImage::parse(self.image()).ok().filter(GpuImage::has_loader_pointers);
        let Some(image) = image else { return Ok(None) };
        let mut symbols = self.symbols_on_gpu(&image)?;
        let queue = self.device().queue()?;
        image.add_loader_pointers(&mut symbols, |word| {
            let mut bytes = [0; 8];
            // SAFETY: the word lies in a variable of the program, whose release waits for the copy.
            unsafe { queue.read_range(word, &mut bytes) }?;
            Ok(DeviceAddr::new(u64::from_le_bytes(bytes)))
        })?;
        Ok(Some(symbols))
    }

    /// The plugin does not tell where it has loaded an image, but the address of a function does.
    ///
    /// # Safety
    /// As for [`note_fresh_symbols`](Self::note_fresh_symbols).
    unsafe fn fresh_symbols_on_host(&self) -> Result<Option<Symbols>> {
        let object = SharedObject::parse(self.image())?;
        for kernel in object.symbols(0)?.kernels {
            let Some(addr) = self.address_on_host(&kernel)? else { continue };
            // A function that is chosen by processor type may be one of a library's.
            let path =
                loaded::path_at(to_usize(addr.get())).filter(|it| loaded::is_plugin_file(it));
            let Some(path) = path else { continue };
            if let Some(loaded) = loaded::objects().into_iter().find(|it| it.path == path) {
                // SAFETY: the plugin has loaded the image from that file, and the caller says that it is fresh.
                return unsafe { object.symbols_when_fresh(loaded.bias) }.map(Some);
            }
        }
        Ok(None)
    }

    /// The address of a function of the host plugin's, which finds any symbol as a global.
    pub(crate) fn address_on_host(&self, function: &str) -> Result<Option<DeviceAddr>> {
        Ok(self.look_up_range(function, Some(1))?.map(AddrRange::start))
    }
}
