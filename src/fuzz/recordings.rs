//! The files of recordings and of sweeps, and all that is done with them short of running code.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::Value;

use super::{fixture, fixture_path};
use crate::error::Error;
use crate::model::ValueType;
use crate::recording::native::document;
use crate::recording::{Format, Image, Launch, Recording, Region, file};
use crate::strategy::FreeList;
use crate::tune::Ranking;
use crate::verify::Tolerance;

/// Parts an input into files. UTF-8 has no such byte.
const SEPARATOR: u8 = 0xf8;

/// The fixture whose packs all native inputs use.
const STORE: &str = "format-1/sdk.rr";

fn files<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut parts = input.splitn(N, |&byte| byte == SEPARATOR);
    [(); N].map(|()| parts.next().unwrap_or_default())
}

pub(super) fn llvm_seeds() -> Vec<Vec<u8>> {
    let saxpy = |file: &str| {
        fixture(&format!("llvm/{}", file.replace('*', "__omp_offloading_fe00_996742_main_l14")))
    };
    let globals = saxpy("llvm22/saxpy/*.globals");
    let newest = br#"{"Name":"k","NumArgs":1,"ArgPtrs":["0x1000"],"ArgOffsets":[-8],"NumTeams":2,"NumThreads":4,
        "SharedMemorySize":0,"LoopTripCount":8,"DeviceId":0,"VAllocAddr":4096,"VAllocSize":8192,"TeamsLimits":[1,2]}"#;
    let counted = b"\x01\0\0\0\x02\0\0\0\x04\0\0\0\0\0\0\0x\0data";
    let mut seeds =
        ["llvm16/saxpy/*.json", "llvm22/saxpy/*.json", "llvm22/saxpy/supplement/*.json"]
            .map(|descriptor| [saxpy(descriptor), globals.clone()].join(&SEPARATOR))
            .to_vec();
    seeds.push([&newest[..], counted].join(&SEPARATOR));
    seeds
}

pub(super) fn llvm(input: &[u8], scratch: &Path) {
    let [descriptor, globals] = files(input);
    let memory = &[1; 2048][..];
    for (extension, content) in [
        ("json", descriptor),
        ("globals", globals),
        ("memory", memory),
        ("original.output", memory),
        ("image", b"\x7fELF"),
    ] {
        fs::write(scratch.join("k").with_extension(extension), content).unwrap();
    }
    if let Ok(launch) = Recording::open(scratch).and_then(|recording| recording.launch(0)) {
        use_launch(&launch, scratch);
    }
}

pub(super) fn native_seeds() -> Vec<Vec<u8>> {
    let seed = |(store, launch): (&str, usize)| {
        let documents = [
            format!("launches/{launch:06}.input"),
            format!("launches/{launch:06}.output"),
            "finished".to_owned(),
        ];
        let compact = documents.map(|name| {
            let mut document: Value =
                serde_json::from_slice(&fixture(&format!("{store}/{name}.json"))).unwrap();
            if let Some(index) = document.get_mut("launch") {
                *index = 0.into();
            }
            document.to_string().into_bytes()
        });
        compact.join(&SEPARATOR)
    };
    [
        (STORE, 0),
        (STORE, 1),
        ("format-2/structures.rr", 0),
        ("format-1/captured.rr", 0),
        ("format-1/converted.rr", 0),
    ]
    .map(seed)
    .to_vec()
}

pub(super) fn native(input: &[u8], scratch: &Path) {
    if fs::create_dir(scratch.join("launches")).is_ok() {
        for shared in ["packs", "recording.json"] {
            symlink(fixture_path(STORE).join(shared), scratch.join(shared)).unwrap();
        }
    }
    let [input, output, finished] = files(input);
    let checksum = seal(&scratch.join("launches/000000.input.json"), input, None);
    seal(&scratch.join("launches/000000.output.json"), output, checksum);
    seal(&scratch.join("finished.json"), finished, None);

    let Ok(recording) = Recording::open(scratch) else { return };
    recording.trace().and_then(|trace| trace.run(FreeList::new(), 1 << 40)).ok();
    match recording.launch(0) {
        Ok(launch) => use_launch(&launch, scratch),
        // The writer and the reader spell a document out in different ways, which have to agree.
        Err(error) => assert!(
            checksum.is_none()
                || !error.to_string().contains("input.json is damaged: its content does not match")
        ),
    }
}

/// Writes a document with the right checksum, which no mutation would hit, or else as it is.
fn seal(path: &Path, text: &[u8], input_checksum: Option<u128>) -> Option<u128> {
    let sealed = serde_json::from_slice::<serde_json::Map<_, _>>(text).ok().map(|mut document| {
        document.remove("checksum");
        document.extend(
            input_checksum.map(|sum| ("input_checksum".to_owned(), format!("{sum:#x}").into())),
        );
        document::encode(path, document::VERSION, &document).unwrap()
    });
    fs::write(path, sealed.as_ref().map_or(text, |(text, _)| text.as_bytes())).unwrap();
    sealed.map(|(_, checksum)| checksum)
}

fn use_launch(launch: &Launch, scratch: &Path) {
    let _ = (
        launch.replay_device_name(None),
        launch.llvm_output_path(launch.geometry()),
        launch.geometry().to_string(),
    );
    let images = launch.images().iter().map(|image| image.content().len());
    let globals = launch.globals().iter().map(|global| global.snapshot().len());
    // Reading gigabytes of zeros would take all the time.
    if images.chain(globals).any(|len| len > 1 << 20) {
        return;
    }
    launch.check_content();
    for tolerance in
        [Tolerance::ulp(1).of_type(ValueType::F64), "arg:1[4..]=ignore".parse().unwrap()]
    {
        tolerance.applies_to(launch).ok();
    }
    for region in launch.regions() {
        let changes = region.snapshot().changed_ranges(64).unwrap_or_default();
        assert!(changes.iter().all(|change| change.end <= region.len()));
    }
    let data = launch.images().iter().flat_map(Image::data);
    if launch.regions().iter().chain(data).map(Region::len).sum::<u64>() > 1 << 18 {
        return;
    }
    for format in [Format::Native, Format::Llvm18] {
        let copy = scratch.join("copy");
        if Recording::convert([Ok::<_, Error>(launch.clone())], format, &copy).is_ok() {
            let again = Recording::open(&copy).and_then(|copy| copy.launch(0));
            assert_eq!(
                again.expect("what was written can be read").kernel_name(),
                launch.kernel_name()
            );
            fs::remove_dir_all(&copy).unwrap();
        }
        assert!(!copy.exists());
    }
}

pub(super) fn tuning_seeds() -> Vec<Vec<u8>> {
    let seed = |directory| {
        let mut journals = file::list(&fixture_path(directory)).unwrap();
        journals.sort();
        journals.iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>().join(&SEPARATOR)
    };
    ["format-1/sdk.tune", "format-3/sdk.tune"].map(seed).to_vec()
}

pub(super) fn tuning(input: &[u8], scratch: &Path) {
    for (shard, journal) in files::<2>(input).into_iter().enumerate() {
        fs::write(scratch.join(format!("launch-0.shard-{shard}-of-2.json")), journal).unwrap();
    }
    for ranking in Ranking::read_all(scratch).unwrap_or_default() {
        assert!(ranking.winner().is_none_or(|winner| winner.speed_up() > Some(1.0)));
        for entry in ranking.entries() {
            let _ = (entry.speed_up(), entry.timing().map(|timing| timing.median()));
        }
    }
}
