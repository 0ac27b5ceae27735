package modeldir

import (
	"cmp"
	"slices"
)

// findSaved is the end of findModels, where nothing but a saved file can make a model. Any folder of data may
// hold a pickle, so a file with the usual name outranks the others, and after that the root outranks its subfolders.
func (r *root) findSaved(itself []modelDir, entries []entry, foreign []modelDir) []modelDir {
	own, least := r.savedIn(entries, true), Strong
	if len(foreign) == 0 && own < Strong {
		least = Weak
	}
	usual := r.savedBeside(entries, foreign, Strong)
	if len(foreign) == 0 && (own == Strong || own == Weak && len(usual) == 0) {
		return itself
	}
	models := append(r.savedBeside(entries, foreign, least), foreign...)
	slices.SortFunc(models, func(a, b modelDir) int { return cmp.Compare(a.name, b.name) })
	r.shared = sharedCode(entries, models)
	return models
}

// savedBeside returns the subfolders, other than the known models, whose saved file is rated at least so high.
func (r *root) savedBeside(entries []entry, known []modelDir, least Strength) (found []modelDir) {
	for _, e := range entries {
		if !e.isDir() || digitsPattern.MatchString(e.name) || slices.ContainsFunc(known, func(m modelDir) bool { return m.name == e.name }) {
			continue
		}
		inside, _ := r.list(e.path) // findModels has reported one that cannot be read.
		if r.savedIn(inside, true) >= least {
			found = append(found, modelDir{entry: e})
		}
	}
	return found
}

// savedIn rates the best saved file among a folder's entries, and if asked among those of its numbered folders.
func (r *root) savedIn(entries []entry, versions bool) (best Strength) {
	for _, e := range entries {
		if e.isDir() && versions && digitsPattern.MatchString(e.name) {
			inside, _ := r.list(e.path)
			best = max(best, r.savedIn(inside, false))
		}
		for _, reader := range r.readers {
			if rate := reader.Traits().Saved; rate != nil && !e.isDir() {
				best = max(best, rate(e.path))
			}
		}
	}
	return best
}
