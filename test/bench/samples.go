package main

import (
	"errors"
	"slices"
	"time"
)

// samples are one quantity's values, round by round.
type samples []float64

// A side is one of the things that are compared. Each call does the thing once, and returns how long it took.
type side func() (time.Duration, error)

// timing returns a side that times all of do.
func timing(do func() error) side { return func() (time.Duration, error) { return timed(do) } }

// then returns a side that runs cleanup after s. The cleanup is not timed.
func (s side) then(cleanup func() error) side {
	return func() (time.Duration, error) {
		took, err := s()
		return took, errors.Join(err, cleanup())
	}
}

// alternate runs each side once in each round, and returns their times in milliseconds. A period of load on the
// host therefore slows all sides alike. Each round starts with a different side. An extra first round warms the
// caches, and is not counted.
func alternate(rounds int, sides ...side) ([]samples, error) {
	times := make([]samples, len(sides))
	for round := range 1 + rounds {
		for step := range sides {
			i := (round + step) % len(sides)
			took, err := sides[i]()
			if err != nil {
				return nil, err
			}
			if round > 0 {
				times[i] = append(times[i], milliseconds(took))
			}
		}
	}
	return times, nil
}

// interleave is alternate for two sides.
func interleave(rounds int, ours, theirs side) (_, _ samples, _ error) {
	times, err := alternate(rounds, ours, theirs)
	if err != nil {
		return nil, nil, err
	}
	return times[0], times[1], nil
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func timed(do func() error) (time.Duration, error) {
	began := time.Now()
	err := do()
	return time.Since(began), err
}

// over divides each sample by the other side's of the same round.
func (s samples) over(other samples) samples {
	ratios := make(samples, len(s))
	for i := range s {
		ratios[i] = s[i] / other[i]
	}
	return ratios
}

// rate turns the milliseconds that an amount took into that amount per second.
func (s samples) rate(amount float64) samples {
	return slices.Repeat(samples{amount * 1000}, len(s)).over(s)
}

// quantile interpolates between the nearest samples. The median is at 0.5.
func (s samples) quantile(q float64) float64 {
	sorted, position := slices.Sorted(slices.Values(s)), q*float64(len(s)-1)
	below := int(position)
	above := min(below+1, len(s)-1)
	return sorted[below] + (sorted[above]-sorted[below])*(position-float64(below))
}
