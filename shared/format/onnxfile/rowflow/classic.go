package rowflow

import "slices"

// These are the operators that skl2onnx and its relatives write.

func classifier(c *call) []value { return classified(c, unknown()) }

func treeClassifier(c *call) []value {
	return classified(c, number(countClasses(c, "classlabels_int64s")))
}

// linearClassifier knows the number of scores only where each class has an intercept.
func linearClassifier(c *call) []value {
	classes := countClasses(c, "classlabels_ints")
	if !c.sets("intercepts") || c.Attributes["intercepts"].Len() != classes {
		return classifier(c)
	}
	return classified(c, number(classes))
}

// classified gives a label, and so many scores, for each row.
func classified(c *call, scores size) []value {
	rows := samples(c, 0).shape[:1]
	return append(shaped(rows), shaped(rows, []size{scores})...)
}

func countClasses(c *call, numbered string) int64 {
	var count int64
	for _, name := range []string{"classlabels_strings", numbered} {
		if c.sets(name) && count == 0 {
			count = c.Attributes[name].Len()
		}
	}
	return count
}

func regressor(c *call) []value {
	targets := c.int("targets", c.int("n_targets", 1))
	return shaped(samples(c, 0).shape[:1], []size{declared(targets)})
}

func oneHotEncoder(c *call) []value {
	count := c.Attributes["cats_int64s"]
	if c.sets("cats_strings") {
		count = c.Attributes["cats_strings"]
	}
	return shaped(c.data(0).shape, []size{number(count.Len())})
}

func featureVectorizer(c *call) []value {
	rows := samples(c, 0).shape[0]
	for i := range c.inputs {
		rows = agreed(rows, samples(c, i).shape[0])
	}
	return shaped([]size{rows, unknown()})
}

// arrayFeatureExtractor gathers along the last dimension by flattened indexes. From a vector it makes a matrix of one row.
func arrayFeatureExtractor(c *call) []value {
	v, indexes := c.data(0), c.data(1)
	picked := gatherAxis(v, len(v.shape)-1, reshaped(indexes, []size{product(indexes.shape)}))
	if len(v.shape) == 1 {
		return shaped([]size{number(1)}, picked.shape)
	}
	return shaped(picked.shape)
}

func stringNormalizer(c *call) []value {
	require(!c.sets("stopwords") || c.Attributes["stopwords"].Len() == 0, "drops the rows that are stop words")
	return unary(c)
}

func tokenizer(c *call) []value {
	filler := c.text("pad_value", "")
	return one(value{shape: append(slices.Clone(c.batched(0).shape), unknown()), filler: &filler})
}

// tfIdf may read a tokenizer's filler, as long as that is not among the terms that it counts.
func tfIdf(c *call) []value {
	v := c.raw(0)
	if v.filler == nil || !c.sets("pool_strings") || c.Attributes["pool_strings"].HasText(*v.filler) {
		c.data(0)
	}
	require(len(v.shape) == 2 && v.rowAxis() <= 0, mixes)
	return shaped(v.shape[:1], []size{number(slices.Max(c.ints("ngram_indexes")) + 1)})
}
