package broker

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

func TestSizesFollowTheLimitsForOneCopy(t *testing.T) {
	tier := jetstream.Tier{Limits: jetstream.AccountLimits{MaxStore: 12 << 30, MaxBytesRequired: true}}
	files := wire.ObjectStream(wire.FilesBucket())
	require.EqualValues(t, 1<<30, accountOf(&jetstream.AccountInfo{Tier: tier}, 3).Size(files))
	require.EqualValues(t, 3<<30, accountOf(&jetstream.AccountInfo{Tiers: map[string]jetstream.Tier{"R3": tier}}, 3).Size(files))
	tier.Limits.StoreMaxStreamBytes = 1 << 29
	require.EqualValues(t, 1<<29, Account{tier}.Size(files))
	tier.Limits.MaxBytesRequired = false
	require.Zero(t, Account{tier}.Size(files))
	require.EqualValues(t, 1<<29, Account{tier}.Size(wire.ObjectStream(wire.CallerPayloadsBucket())))
}

func TestTheSharedStreamsLeaveRoomForModels(t *testing.T) {
	const total = 1 << 30
	account, taken := Account{jetstream.Tier{Limits: jetstream.AccountLimits{MaxStore: total, MaxMemory: total, MaxBytesRequired: true}}}, map[jetstream.StorageType]int64{}
	for _, config := range wire.CommonStreams() {
		require.Positive(t, account.Size(config), config.Name)
		taken[config.Storage] += account.Size(config)
	}
	require.Less(t, taken[jetstream.FileStorage], int64(total*2/3))
	require.Less(t, taken[jetstream.MemoryStorage], int64(total*2/3))
}
