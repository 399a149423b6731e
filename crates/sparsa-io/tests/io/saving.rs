//! Round trips, and what a failed write leaves.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use sparsa_base::element::{Complex32, Complex64, Flag, bf16, f16};
use sparsa_base::{Context, Element, ErrorKind, Format, Input, Layout, Structure};

use crate::support::*;

fn vector(len: usize) -> Structure {
    pattern(&[len + 1], &(0..len).map(|k| vec![k]).collect::<Vec<_>>(), Layout::Coo).into()
}

/// `values` come back from a file called `name` with the bits of `expected`.
#[track_caller]
fn assert_returns<T: Element, U: Element>(name: &str, values: &[T], expected: &[U]) {
    let structure = vector(values.len());
    let loaded = load(name, saved(name, &structure, values).unwrap()).unwrap();
    assert_eq!((&loaded.structure, loaded.dtype), (&structure, U::DTYPE), "{name}");
    assert!(
        loaded.values.as_slice::<u8>() == bytemuck::cast_slice::<U, u8>(expected),
        "{name}: {values:?}"
    );
}

#[test]
fn extreme_values_return_exactly() {
    let reals = [0.0, 5e-324, f64::MIN_POSITIVE, 0.1, 1e23, f64::MAX, f64::INFINITY, f64::NAN];
    let reals = [reals, reals.map(|value| -value)].concat();
    let integers = [i64::MIN, -1, 0, (1 << 53) + 1, i64::MAX];
    for name in ["a.mtx", "a.mm.gz", "a.tns", "a.tns.gz", "a.npz"] {
        assert_returns(name, &reals, &reals);
        assert_returns(name, &integers, &integers);
    }
    for name in ["a.mtx", "a.npz"] {
        let complex: &[Complex64] = bytemuck::cast_slice(&reals);
        assert_returns(name, complex, complex);
    }
}

#[test]
fn narrow_types_widen_only_where_they_must() {
    fn check<T: Element, U: Element, V: Element>(value: T, in_text: U, in_npz: V) {
        assert_returns("a.mtx", &[value], &[in_text]);
        assert_returns("a.npz", &[value], &[in_npz]);
    }
    check(Flag(1), 1i64, Flag(1));
    check(255u8, 255i64, 255u8);
    check(-128i8, -128i64, -128i8);
    check(-300i16, -300i64, -300i16);
    check(i32::MIN, i64::from(i32::MIN), i32::MIN);
    check(f16::MAX, 65504f64, 65504f32);
    check(bf16::from_f32(-1.5), -1.5f64, -1.5f32);
    check(0.1f32, f64::from(0.1f32), 0.1f32);
    let z = Complex32::new(1e-45, -0.0);
    check(z, Complex64::new(z.re.into(), -0.0), z);
}

#[test]
fn long_and_wide_tensors_return() {
    let values: Vec<_> = (0..70_000).map(|k| f64::from(k) / 7.0).collect();
    let most = i64::MAX as usize;
    let wide: Structure = pattern(&[most, 3], &[vec![most - 1, 1]], Layout::Coo).into();
    for name in ["a.mtx.gz", "a.tns", "a.npz"] {
        assert_returns(name, &values, &values);
        assert_holds(
            load(name, saved(name, &wide, &[2.0]).unwrap()),
            [most, 3],
            &[([most - 1, 1], 2.0)],
        );
    }
}

#[test]
fn text_is_what_other_programs_expect() {
    let matrix = pattern(&[2, 3], &[vec![0, 2], vec![1, 0]], Layout::Csr).into();
    let text = |name| String::from_utf8(saved(name, &matrix, &[0.5, -1e300]).unwrap()).unwrap();
    assert_eq!(text("a.mtx"), format!("{REAL}% sparsa: version 2\n2 3 2\n1 3 0.5\n2 1 -1e300\n"));
    let comments = ["version 2", "entries 2", "shape 2 3", "values real"];
    let comments = comments.map(|comment| format!("# sparsa: {comment}\n")).concat();
    assert_eq!(text("a.tns"), comments + "1 3 0.5\n2 1 -1e300\n");
    assert!(saved("a.mtx.GZ", &matrix, &[0.5, 1.0]).unwrap().starts_with(&[0x1f, 0x8b]));
}

#[test]
fn a_cut_at_any_byte_is_an_error() {
    for (len, name) in
        [0, 11].into_iter().flat_map(|len| ["a.mtx", "a.tns"].map(|name| (len, name)))
    {
        let whole = saved(name, &vector(len), &vec![1234i64; len]).unwrap();
        for end in 0..whole.len() {
            let error = load(name, &whole[..end]).unwrap_err();
            assert!(matches!(error.kind(), ErrorKind::Parse { .. }), "{name} at {end}: {error}");
        }
        // What an editor may do to a file is no cut.
        let text = String::from_utf8(whole).unwrap();
        for edited in [text.replace('\n', "\r\n"), text.replace('\n', "\r"), format!("{text}\n  ")]
        {
            assert_eq!(load(name, edited).unwrap().structure, vector(len));
        }
        let later = text.replace("version 2", "version 3");
        assert!(load(name, later).unwrap_err().to_string().contains("upgrade Sparsa"));
    }
}

fn all_positions(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |heads, &size| {
        heads.iter().flat_map(|head| (0..size).map(move |k| [&head[..], &[k]].concat())).collect()
    })
}

fn structures() -> impl Strategy<Value = Structure> {
    let extra = || prop_oneof![2 => Just(vec![]), 1 => vec(0..4usize, 1..3)];
    let parts = (select(Layout::ALL), vec(0..5usize, 0..4), [1..3usize, 1..4], extra(), extra());
    (parts, vec(any::<usize>(), 0..12)).prop_map(
        |((layout, mut shape, block, batch, dense), picks)| {
            let block = if layout.is_blocked() { block } else { [1, 1] };
            if layout != Layout::Coo {
                shape = (0..2).map(|dim| shape.get(dim).unwrap_or(&3) * block[dim]).collect();
            }
            let all = all_positions(&shape);
            let picked: Vec<_> = picks
                .iter()
                .filter_map(|pick| Some(all[pick.checked_rem(all.len())?].clone()))
                .collect();
            Structure {
                pattern: pattern(&shape, &picked, Format::new(layout, block).unwrap()),
                batch,
                dense,
            }
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    #[test]
    fn any_structure_returns(structure in structures()) {
        let mut expected = BTreeMap::new();
        for head in all_positions(&structure.batch) {
            for stored in positions(&structure.pattern) {
                for tail in all_positions(&structure.dense) {
                    expected.insert([&head[..], &stored, &tail].concat(), expected.len() as i64);
                }
            }
        }
        let values: Vec<_> = (0..expected.len() as i64).collect();
        for (name, ranks) in [("a.mtx", 1..=2), ("a.tns", 0..=64), ("a.npz", 1..=64)] {
            let bytes = saved(name, &structure, &values);
            if !ranks.contains(&structure.ndim()) {
                let refused = matches!(bytes.unwrap_err().kind(), ErrorKind::Shape { .. });
                prop_assert!(refused);
                continue;
            }
            let loaded = load(name, bytes.unwrap()).unwrap();
            prop_assert_eq!(loaded.structure.shape(), structure.shape());
            prop_assert_eq!(&listed::<i64>(&loaded).into_iter().collect::<BTreeMap<_, _>>(), &expected);
            let format = structure.pattern.format();
            let format = match format.layout() {
                _ if name != "a.npz" || structure.ndim() > 2 => Layout::Coo.into(),
                Layout::Bsc => Format::new(Layout::Bsr, format.blocksize()).unwrap(),
                _ => format,
            };
            prop_assert_eq!(loaded.structure.pattern.format(), format);
        }
    }

    #[test]
    fn any_bits_return(bits in vec(any::<u64>(), 0..40)) {
        let doubles: &[f64] = bytemuck::cast_slice(&bits);
        assert_returns("a.npz", doubles, doubles);
        let doubles: Vec<_> = doubles.iter().copied().filter(|value| !value.is_nan()).collect();
        assert_returns("a.mtx", &doubles, &doubles);
        let singles: Vec<_> = bits.iter().map(|&bits| f32::from_bits(bits as u32)).filter(|value| !value.is_nan()).collect();
        assert_returns("a.tns", &singles, &singles.iter().copied().map(f64::from).collect::<Vec<_>>());
    }
}

#[test]
fn what_cannot_be_saved_is_named() {
    let error = saved("a.tns", &vector(1), &[Complex64::I]).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Type { .. }) && error.operation() == "save");
    for name in ["a.csv", "mtx", "a.gz", "a.npz.gz"] {
        assert!(saved(name, &vector(1), &[1.0]).unwrap_err().to_string().contains("must end in"));
        assert!(load(name, REAL).unwrap_err().to_string().contains("must end in"));
    }
    let error = saved("absent/a.mtx", &vector(1), &[1.0]).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Io { kind: std::io::ErrorKind::NotFound, .. }));
    let folder = tempfile::tempdir().unwrap();
    let values = Input::new(&[1.0, 2.0], &[2]).unwrap();
    let error =
        sparsa_io::save(&Context::default(), &folder.path().join("a.mtx"), &vector(1), values);
    assert!(matches!(error.unwrap_err().kind(), ErrorKind::Shape { argument: "values", .. }));
}

#[test]
fn a_write_that_stops_halfway_leaves_the_old_file() {
    let (structure, values) = (vector(40_000), vec![0.25; 40_000]);
    for name in ["a.mtx", "a.tns.gz", "a.npz"] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        fs::write(&path, "old").unwrap();
        let polls = AtomicUsize::new(0);
        let second_poll = || polls.fetch_add(1, Ordering::Relaxed) > 0;
        let ctx = Context { interrupted: Some(&second_poll), ..Context::default().serial() };
        let error =
            sparsa_io::save(&ctx, &path, &structure, Input::new(&values, &[40_000]).unwrap());
        assert_eq!(error.unwrap_err().kind(), &ErrorKind::Interrupted);
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[cfg(unix)]
#[test]
fn overwriting_keeps_links_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let [link, target] = ["link.mtx", "target.mtx"].map(|name| folder.path().join(name));
    fs::write(&target, "old").unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    symlink("target.mtx", &link).unwrap();
    let ctx = Context::default();
    sparsa_io::save(&ctx, &link, &vector(1), Input::new(&[4.0], &[1]).unwrap()).unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o640);
    assert_holds(sparsa_io::load(&ctx, &target), [2], &[([0], 4.0)]);
}

#[test]
fn subnormals_return_from_every_thread() {
    const LEN: usize = 400_000;
    let (structure, values) = (vector(LEN), vec![1e-40f32; LEN]);
    let loaded = load("a.mtx", saved("a.mtx", &structure, &values).unwrap()).unwrap();
    // Bits, since a thread that flushes subnormals also finds them equal to zero.
    let widened = const { (1e-40f32 as f64).to_bits() };
    assert!(loaded.values.as_slice::<u64>() == vec![widened; LEN]);
}
