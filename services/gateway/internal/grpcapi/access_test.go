package grpcapi

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryMethodHasARole(t *testing.T) {
	server := NewServer(Options{})
	defer server.Close()
	services := server.grpc.GetServiceInfo()
	require.NotEmpty(t, services)
	for name, service := range services {
		for _, method := range service.Methods {
			require.NotEmpty(t, methodRole("/"+name+"/"+method.Name), "add %s of %s to methodRole", method.Name, name)
		}
	}
}
