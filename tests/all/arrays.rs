//! `.npy` files in, and `.npz` files out.

use std::io::Read;

use eggshape::{DType, Tensor, save_npz};

use crate::support::{Scratch, npy};

fn load(file: Vec<u8>) -> eggshape::Result<Tensor> {
    Tensor::load(Scratch::new().write("x.npy", file))
}

#[test]
fn every_order_of_axes_and_bytes_reads_the_same() {
    let wanted = Tensor::new(&[2, 1, 3], vec![1i16, 2, 3, 4, 5, 6]).unwrap();
    let cases = [
        ("'<i2'", false, [1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0]),
        ("'>i2'", false, [0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6]),
        ("'<i2'", true, [1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6, 0]),
        ("'>i2'", true, [0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]),
    ];
    for (descr, fortran, data) in cases {
        assert_eq!(
            load(npy(descr, fortran, "(2, 1, 3)", &data)).unwrap(),
            wanted,
            "{descr} {fortran}"
        );
    }
}

#[test]
fn the_parts_of_a_big_endian_complex_number_stay_in_order() {
    let found = load(npy(
        "'>c8'",
        false,
        "()",
        &[1f32.to_be_bytes(), 2f32.to_be_bytes()].concat(),
    ))
    .unwrap();
    assert_eq!(found.to_string(), "c64[] {1.0+2.0i}");
}

#[test]
fn bad_files_are_refused_with_the_cause() {
    let cases = [
        (Vec::new(), "the file is empty"),
        (b"1,2,3\n".to_vec(), "lacks NumPy's signature"),
        (
            b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(),
            "ends within its header",
        ),
        (
            npy("'<f4'", false, "(2,)", &[0; 7]),
            "f32[2] takes 8 bytes, but the data has 7",
        ),
        (
            npy("'<f4'", false, "(4294967296, 4294967296, 2)", &[]),
            "too large",
        ),
        (npy("'<f4'", false, "(-1,)", &[]), "bad header"),
        (
            npy("'<U3'", false, "(1,)", &[0; 12]),
            "the dtype '<U3' is not supported",
        ),
        (npy("'|O'", false, "(1,)", &[0; 8]), "is not supported"),
        (npy("[('a', '<f4')]", false, "(1,)", &[0; 4]), "not records"),
        (npy("'<f4'", false, &"(".repeat(900), &[]), "not records"),
    ];
    for (file, cause) in cases {
        let message = load(file).unwrap_err().to_string();
        assert!(
            message.contains("x.npy: ") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn an_archive_keeps_names_order_and_bits() {
    let arrays = [
        (
            "/enc/\"out\" 1:0",
            Tensor::scalar(-0.0f32),
            "/enc/\"out\" 1:0.npy",
        ),
        (
            "出力",
            Tensor::new(&[0, 3], Vec::<i64>::new()).unwrap(),
            "出力.npy",
        ),
        ("y", Tensor::new(&[2], vec![true, false]).unwrap(), "y.npy"),
        (
            "y",
            Tensor::from_bytes(DType::F16, &[1], vec![1, 0x7e]).unwrap(),
            "y_3.npy",
        ),
        (
            "y_2",
            Tensor::from_bytes(DType::C128, &[], (0..16).collect()).unwrap(),
            "y_2.npy",
        ),
    ];
    let scratch = Scratch::new();
    save_npz(
        scratch.path("out.npz"),
        arrays.iter().map(|(name, tensor, _)| (name, tensor)),
    )
    .unwrap();
    let mut archive =
        zip::ZipArchive::new(std::fs::File::open(scratch.path("out.npz")).unwrap()).unwrap();
    for (index, (_, tensor, member)) in arrays.iter().enumerate() {
        let (mut file, mut bytes) = (archive.by_index(index).unwrap(), Vec::new());
        file.read_to_end(&mut bytes).unwrap();
        assert_eq!(
            (file.name_raw(), &load(bytes).unwrap()),
            (member.as_bytes(), tensor)
        );
    }
}
