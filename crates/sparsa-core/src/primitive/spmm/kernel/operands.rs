//! The operands of the products that one sweep over a matrix computes. All of them also read `x`.

/// The SpMM `out[i] = Σⱼ A(i, j) · x[j]`, where `x[j]` and `out[i]` are rows.
///
/// Dense arrays are stored as `X`. Arrays with a number for each entry are stored as `V`.
pub struct Spmm<'a, X, V = X> {
    /// The values of `A`.
    pub values: &'a [V],
    /// A row for each lane.
    pub out: &'a mut [X],
}

/// The SDDMM `out(i, j) = y[i] · x[j]` for each stored `(i, j)`. The types are those of [`Spmm`].
pub struct Sddmm<'a, X, V = X> {
    /// A row for each lane.
    pub y: &'a [X],
    /// A number for each entry.
    pub out: &'a mut [V],
}

/// Both products, which share each load of a row of `x`.
pub struct Fused<'a, X> {
    /// The operands of the SpMM.
    pub spmm: Spmm<'a, X>,
    /// The operands of the SDDMM.
    pub sddmm: Sddmm<'a, X>,
}

/// [`Spmm`], [`Sddmm`] or [`Fused`]. The inner loops are compiled once for each of the three.
pub trait Products<X> {
    /// Whether an SpMM is computed.
    const SPMM: bool;
    /// Whether an SDDMM is computed.
    const SDDMM: bool;

    /// The operands of each product that is computed.
    fn operands(&mut self) -> (Option<Spmm<'_, X>>, Option<Sddmm<'_, X>>);
}

impl<X> Products<X> for Spmm<'_, X> {
    const SPMM: bool = true;
    const SDDMM: bool = false;

    fn operands(&mut self) -> (Option<Spmm<'_, X>>, Option<Sddmm<'_, X>>) {
        (Some(Spmm { values: self.values, out: self.out }), None)
    }
}

impl<X> Products<X> for Sddmm<'_, X> {
    const SPMM: bool = false;
    const SDDMM: bool = true;

    fn operands(&mut self) -> (Option<Spmm<'_, X>>, Option<Sddmm<'_, X>>) {
        (None, Some(Sddmm { y: self.y, out: self.out }))
    }
}

impl<X> Products<X> for Fused<'_, X> {
    const SPMM: bool = true;
    const SDDMM: bool = true;

    fn operands(&mut self) -> (Option<Spmm<'_, X>>, Option<Sddmm<'_, X>>) {
        (self.spmm.operands().0, self.sddmm.operands().1)
    }
}
