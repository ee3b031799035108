//! How contestants take turns on a card that throttles, for the tuner and for races alike.

use std::time::Duration;

/// The samples of each contestant in a race on a rested card.
pub const ROUNDS: usize = 7;
const PAUSE_PER_TURN: u32 = 10;
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(50));

/// How long the card rests after working for `turn`, so that no contestant pays for the power that the one before it drew.
pub(crate) fn pause_after(turn: Duration) -> Duration {
    (PAUSE_PER_TURN * turn).clamp(PAUSES.0, PAUSES.1)
}

/// Whose turn it is. Each round starts with another contestant, so that a change of clock speed falls on all alike.
pub(crate) fn order(contestants: usize, rounds: usize) -> impl Iterator<Item = usize> + Clone {
    (0..rounds * contestants).map(move |turn| (turn + turn / contestants) % contestants)
}

/// The median of each contestant's samples.
pub fn take_turns<E>(
    contestants: usize,
    rounds: usize,
    mut sample: impl FnMut(usize) -> Result<Duration, E>,
) -> Result<Vec<Duration>, E> {
    let mut samples = vec![Vec::new(); contestants];
    for contestant in order(contestants, rounds) {
        samples[contestant].push(sample(contestant)?);
    }
    Ok(samples.iter_mut().map(|samples| *samples.select_nth_unstable(rounds / 2).1).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_round_starts_with_another_contestant_and_medians_count() {
        let (mut called, mut times) = (Vec::new(), [1, 50, 20, 9, 2, 30].into_iter());
        let medians = take_turns(2, 3, |contestant| {
            called.push(contestant);
            times.next().map(Duration::from_secs).ok_or(())
        });
        assert_eq!(called, [0, 1, 1, 0, 0, 1]);
        assert_eq!(medians, Ok([2, 30].map(Duration::from_secs).to_vec()));
    }
}
