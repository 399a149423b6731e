use sparsa::{DType, Layout, SparseTensor, Tensor};

#[test]
fn partition_finds_two_interleaved_rings() {
    let (rows, cols): (Vec<usize>, Vec<usize>) = (0..40).map(|row| (row, (row + 2) % 40)).unzip();
    let ones = Tensor::ones(&[40], DType::F32).unwrap();
    let rings = SparseTensor::coo(&[rows, cols], &ones, None).unwrap();
    let parts = rings.partition(2).unwrap();
    assert!((0..40).all(|row| parts[row] == (parts[0] + row) % 2));
    assert_eq!(rings.to_sparse(Layout::Csc).unwrap().partition(2).unwrap(), parts);
    assert!(rings.partition(0).unwrap_err().to_string().starts_with("partition: parts is 0"));
}
