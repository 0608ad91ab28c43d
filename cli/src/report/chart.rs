//! What the charts share: the frame, the scale and the colours.

use maud::{Markup, html};

/// The plot's size, in the units of its SVG.
pub(super) const WIDTH: f64 = 1020.0;
pub(super) const HEIGHT: f64 = 160.0;

/// Longer series are binned.
pub(super) const MAX_COLUMNS: usize = 500;

/// The class of a kernel's colour. Only the costliest have one of their own.
pub(super) fn colour(kernel: Option<usize>) -> &'static str {
    let colours = ["k0", "k1", "k2", "k3", "k4", "k5", "k6"];
    kernel.map_or("bad", |place| colours.get(place).unwrap_or(&"other"))
}

pub(super) fn swatch(class: &str) -> Markup {
    html! { span class={ "swatch " (class) } {} }
}

pub(super) fn legend<const N: usize>(keys: [(&str, &str); N]) -> Markup {
    html! { ul.legend { @for (class, meaning) in keys { li { (swatch(class)) (meaning) } } } }
}

#[expect(clippy::cast_precision_loss, reason = "a pixel needs no more")]
pub(super) fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// Keeps the markup short.
pub(super) fn round(coordinate: f64) -> f64 {
    (coordinate * 10.0).round() / 10.0
}

/// The left edge of one of `count` equal parts of the plot.
pub(super) fn x(part: usize, count: usize) -> f64 {
    round(WIDTH * share(part as u64, count as u64))
}

/// A vertical scale from 0, with a few lines at round values.
pub(super) struct Scale {
    step: u64,
    lines: u64,
}

impl Scale {
    pub(super) fn decimal(highest: u64) -> Self {
        let powers = (0..19).map(|exponent| 10_u64.pow(exponent));
        Self::new(highest, powers.flat_map(|power| [power, 2 * power, 5 * power]))
    }

    pub(super) fn binary(highest: u64) -> Self {
        Self::new(highest, (0..64).map(|exponent| 1 << exponent))
    }

    fn new(highest: u64, mut steps: impl Iterator<Item = u64>) -> Self {
        let step = steps.find(|&step| highest.div_ceil(step) <= 5).unwrap_or(highest);
        Self { step, lines: highest.div_ceil(step).max(1) }
    }

    pub(super) fn y(&self, value: u64) -> f64 {
        round(HEIGHT * (1.0 - share(value, self.step.saturating_mul(self.lines))))
    }

    /// Draws `plot` over the lines, with labels at the left, middle and right of its foot.
    pub(super) fn frame(
        &self,
        description: &str,
        label: impl Fn(u64) -> String,
        foot: [&str; 3],
        plot: &Markup,
    ) -> Markup {
        let anchors = [(0.0, "start"), (WIDTH / 2.0, "middle"), (WIDTH, "end")];
        html! {
            div.scroll {
                svg.chart viewBox={ "-76 -12 " (WIDTH + 80.0) " " (HEIGHT + 46.0) } role="img" aria-label=(description) {
                    @for value in (0..=self.lines).map(|line| self.step.saturating_mul(line)) {
                        path.grid d={ "M0 " (self.y(value)) "h" (WIDTH) } {}
                        text x="-8" y=(self.y(value)) dy="4" text-anchor="end" {
                            @if value == 0 { "0" } @else { (label(value)) }
                        }
                    }
                    (plot)
                    @for (words, (x, anchor)) in foot.iter().zip(anchors) {
                        text x=(x) y=(HEIGHT + 28.0) text-anchor=(anchor) { (words) }
                    }
                }
            }
        }
    }
}
