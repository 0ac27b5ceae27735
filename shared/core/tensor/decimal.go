package tensor

import (
	"math"
	"strconv"
)

// Decimals is Float64s with each element as the shortest decimal that reads back the same, which is how an answer
// shows it. An FP32 0.9 then equals a written 0.9, where its exact value is slightly less. Whole numbers stay exact.
func (t Tensor) Decimals() []float64 {
	values := t.Float64s()
	if t.Datatype == FP64 {
		return values
	}
	var text [32]byte
	for i, value := range values {
		if value == math.Trunc(value) {
			continue
		}
		if t.Datatype != FP32 {
			value = float64(t.Datatype.ShortestHalf(t.Datatype.ToHalf(float32(value))))
		}
		values[i], _ = strconv.ParseFloat(string(strconv.AppendFloat(text[:0], value, 'g', -1, 32)), 64) // It reads all that it writes.
	}
	return values
}

// ShortestHalf returns the float32 with the fewest decimal digits that rounds to
// the given FP16 or BF16 element.
func (d Datatype) ShortestHalf(bits uint16) float32 {
	const enoughDigits = 5
	exact := float64(d.FromHalf(bits))
	if exact == 0 || math.IsNaN(exact) || math.IsInf(exact, 0) {
		return float32(exact)
	}
	leading := int(math.Floor(math.Log10(math.Abs(exact))))
	for digits := range enoughDigits {
		unit := math.Pow10(leading - digits)
		nearest := math.RoundToEven(exact / unit)
		// At a power of two the gap above is the wider, so the farther neighbour may do.
		for _, units := range [...]float64{nearest, nearest + math.Copysign(1, exact)} {
			if candidate := float32(units * unit); d.ToHalf(candidate) == bits {
				return candidate
			}
		}
	}
	return float32(exact)
}
