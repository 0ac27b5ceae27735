package replica

import "fmt"

// checkReady names a version that the replica should serve and does not. A staged revision
// is the push's concern, and a model that has given up its GPU for a turn still serves.
func (r *replica) checkReady() error {
	records, _ := r.Catalog.Records()
	for _, name := range r.names {
		if r.own(records[name]).Active == nil {
			return fmt.Errorf("model %q has not been pushed for the %s service", name, r.service)
		}
	}
	report := r.Announcer.Report()
	for _, record := range records {
		model := r.own(record).Active
		if model == nil || record.Unloaded {
			continue
		}
		for _, v := range model.Versions {
			if report.Serves(v.Model, v.Number) {
				continue
			}
			if revision, _ := report.Revision(v); revision.Error != "" {
				return fmt.Errorf("%v failed to load; see the log", v)
			}
			return fmt.Errorf("%v is loading", v)
		}
	}
	return nil
}
