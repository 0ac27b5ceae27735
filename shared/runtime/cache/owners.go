package cache

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Anyone is the owner of an environment that suits any model. It is no checkout's name, and of no model.
const Anyone = "anyone"

// CheckoutName names the entry of Models that has a revision's files.
func CheckoutName(model, revision string) string { return model + "-" + revision }

// ModelOf returns the model in a checkout's name.
func ModelOf(checkout string) string { return checkout[:max(strings.LastIndex(checkout, "-"), 0)] }

// IsLinked reports whether some checkout has an entry of Blobs. Their files are hard links, so a blob with a single name is in none.
func IsLinked(blob string) bool {
	info, err := os.Stat(blob)
	return err == nil && info.Sys().(*syscall.Stat_t).Nlink > 1
}

// Owner is a checkout that has used an environment. A replica holds the checkout for as
// long as the revision is loaded, so an environment whose owners have left the cache is not in use.
type Owner struct {
	Name string
	// Used is when it last asked for the environment.
	Used time.Time
	// CheckedOut means that it is still in the cache.
	CheckedOut bool
}

// AddOwner notes that an environment, which the caller holds, is used by the named checkout.
func AddOwner(environment, owner string) error {
	if err := os.MkdirAll(environment+ownersSuffix, folderMode); err != nil {
		return err
	}
	path, now := filepath.Join(environment+ownersSuffix, owner), time.Now()
	if err := os.WriteFile(path, nil, fileMode); err != nil {
		return err
	}
	return os.Chtimes(path, now, now)
}

// Owners returns what AddOwner has noted.
func Owners(environment string) []Owner {
	items, _ := os.ReadDir(environment + ownersSuffix) // It may have none.
	var owners []Owner
	for _, item := range items {
		if info, err := item.Info(); err == nil {
			owners = append(owners, Owner{Name: item.Name(), Used: info.ModTime(), CheckedOut: exists(checkoutBeside(environment, item.Name()))})
		}
	}
	return owners
}

func checkoutBeside(environment, name string) string {
	return filepath.Join(filepath.Dir(filepath.Dir(environment)), Models, name)
}

// KeepOwners forgets the owners for which keeps is false. It does nothing while the environment is held, since one may be coming back.
func KeepOwners(environment string, keeps func(Owner) bool) error {
	if len(slices.DeleteFunc(Owners(environment), keeps)) == 0 {
		return nil
	}
	lock := useLock(environment)
	defer lock.Close()
	locked, err := lock.TryLock()
	if !locked || !inPlace(lock) {
		return err
	}
	for _, owner := range slices.DeleteFunc(Owners(environment), keeps) {
		err = errors.Join(err, os.Remove(filepath.Join(environment+ownersSuffix, owner.Name)))
	}
	return err
}
