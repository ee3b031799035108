//! Cross-entropy, with its gradient from the same reading of the logits.

mod kernel;

pub use kernel::{LogitsTile, cross_entropy_rows};
use warploom::prelude::*;
use warploom::{Error, Result};

use crate::modes::{MergedModes, rows_of};

/// The loss of each row of logits against its target class, as PyTorch's `cross_entropy` with no reduction.
///
/// ```
/// # use warploom::prelude::*;
/// # use warploom_kernels::CrossEntropy;
/// # let device = Device::emulator(Arch::Sm90);
/// let (logits, targets) = (device.upload(&[3.0f32, 3.0, 1.0, 2.0], (2, 2))?, device.upload(&[1, -100], 2)?);
/// let (mut losses, mut gradient) = (device.zeros::<f32>(2)?, device.zeros((2, 2))?);
/// CrossEntropy::new(&logits, &targets, &mut losses).gradient(&mut gradient, None).launch(&device)?;
/// assert!((device.download(&losses)?[0] - 2f32.ln()).abs() < 1e-6);
/// assert_eq!(device.download(&gradient)?, [0.5, -0.5, 0.0, 0.0]);
/// # Ok::<(), warploom::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing runs until `launch`"]
pub struct CrossEntropy<'a, T: Real, L: Real = f32> {
    logits: &'a DeviceTensor<T>,
    targets: &'a DeviceTensor<i64>,
    losses: &'a mut DeviceTensor<L>,
    ignore_index: i64,
    label_smoothing: f32,
    gradient: Option<&'a mut DeviceTensor<T>>,
    scale: Option<&'a DeviceTensor<L>>,
}

impl<'a, T: Real, L: Real> CrossEntropy<'a, T, L> {
    /// `logits` is `(.., vocabulary)`, and `targets` and `losses` have its leading modes. A target that is neither
    /// in the vocabulary nor ignored fails the launch, and nothing is written for its row.
    pub fn new(logits: &'a DeviceTensor<T>, targets: &'a DeviceTensor<i64>, losses: &'a mut DeviceTensor<L>) -> Self {
        CrossEntropy { logits, targets, losses, ignore_index: -100, label_smoothing: 0.0, gradient: None, scale: None }
    }

    /// A row with this target, by default −100, has a loss and a gradient of zero whatever its logits are.
    pub fn ignore_index(self, ignore_index: i64) -> Self {
        CrossEntropy { ignore_index, ..self }
    }

    /// Spreads this part of the target's probability, from 0 to 1, evenly over the vocabulary.
    pub fn label_smoothing(self, label_smoothing: f32) -> Self {
        CrossEntropy { label_smoothing, ..self }
    }

    /// Also writes the gradient of each row's loss by its logits. `scale` multiplies it, and broadcasts to the
    /// losses' shape: for a mean, it is one over the number of rows that are not ignored.
    pub fn gradient(self, gradient: &'a mut DeviceTensor<T>, scale: Option<&'a DeviceTensor<L>>) -> Self {
        CrossEntropy { gradient: Some(gradient), scale, ..self }
    }

    /// Checks the shapes, and launches one kernel.
    pub fn launch(self, device: &Device) -> Result<()> {
        let CrossEntropy { logits, targets, losses, ignore_index, label_smoothing, gradient, scale } = self;
        let (leading, vocabulary) = rows_of(logits.shape())?;
        let like_logits = gradient.as_deref().unwrap_or(logits);
        for (name, found, wanted) in [
            ("targets", targets.shape(), leading),
            ("losses", losses.shape(), leading),
            ("gradient", like_logits.shape(), logits.shape()),
        ] {
            if found != wanted {
                let shape = logits.shape();
                return Err(Error::argument(format!("logits of {shape:?} need `{name}` of {wanted:?}, not {found:?}")));
            }
        }
        let scale =
            scale.map(|scale| if scale.len() == 1 { scale.reshape(())? } else { scale.view() }.broadcast(leading));
        let scale =
            scale.transpose().map_err(|cause| Error::argument(format!("`scale` does not fit the rows: {cause}")))?;
        let of_scale = scale.as_ref().map_or(targets.strides(), |scale| scale.strides());
        let strides = [logits.strides(), like_logits.strides(), targets.strides(), losses.strides(), of_scale];
        let modes = MergedModes::new(leading, &strides);
        let (logits, targets, mut losses) = (modes.view(logits)?, modes.view(targets)?, modes.view_mut(losses)?);
        let mut gradient = gradient.map(|gradient| modes.view_mut(gradient)).transpose()?;
        let scale = scale.as_deref().map(|scale| modes.view(scale)).transpose()?;
        let (smoothing, tile) =
            ((label_smoothing != 0.0).then_some(label_smoothing), LogitsTile::new::<T>(vocabulary, device.arch()));
        let (gradient, scale) = (gradient.as_deref_mut(), scale.as_deref());
        cross_entropy_rows(&logits, &targets, ignore_index, smoothing, &mut losses, gradient, scale, tile)
            .launch(device)
    }
}
