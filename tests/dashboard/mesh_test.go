//go:build browser

package dashboard

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/nvmlstub"
)

const dashboardSignature = "inputs: [{name: x, datatype: FP32, shape: [1]}]\noutputs: [{name: y, datatype: FP32, shape: [1]}]\n"

func (d dashboard) isHonestAboutOutages(t *testing.T) {
	m := mesh.New(t)
	gateway := m.Gateway()
	page := d.browser.Open(t, m.HTTP+"/")
	page.AwaitText(".empty", "No models yet")
	for _, visit := range [][2]string{{"models", "No models yet"}, {"tasks", "No tasks"}, {"try", "No models yet"}, {"nowhere", "no such page"}} {
		page.Visit("#/" + visit[0])
		page.AwaitText(".empty", visit[1])
	}

	page.Visit("#/")
	m.Push(mesh.Folder(t, map[string]string{
		"broken/model.yaml": dashboardSignature,
		"broken/model.py":   "raise RuntimeError('''" + hostileMarkup + "''')\n",
	}))
	page.AwaitText(".finding", "broken has no replica")
	assert.Equal(t, "jetinfer model broken --nats "+m.NATS, page.Text(".finding .command code"))
	page.Click(".finding .command code")
	page.Click(".finding .copy")
	page.AwaitText(".finding .copy", "Copied")
	assert.Empty(t, page.Texts(".paused"))
	replica := m.Start("model", "broken")
	page.AwaitText(".finding", "broken version 1 failed to load")
	page.AwaitText(".finding", hostileMarkup)
	page.Visit("#/replicas")
	page.AwaitText("tbody tr", "pid "+strconv.Itoa(replica.PID()))
	page.AwaitText("tbody .error-text", hostileMarkup)
	assert.Empty(t, page.Texts(".injected"))
	replica.Kill()

	page.Visit("#/models")
	page.ExpectFailedRequests()
	m.Broker.Kill()
	page.AwaitText(".outage", "lost the broker")
	gateway.Kill()
	page.AwaitText(".outage", "The gateway does not answer")
	assert.Contains(t, page.Text(".outage"), "The figures below are from")
	assert.Equal(t, "Disconnected", page.Text(".connection"))
	page.AwaitText(".stale", "broken")

	m.Restart()
	m.Gateway("--http", strings.TrimPrefix(m.HTTP, "http://"))
	page.AwaitText(".connection", "Live")
	assert.Empty(t, page.Texts(".outage, .stale"))
}

func (d dashboard) showsWhoHoldsAGPU(t *testing.T) {
	gpus := nvmlstub.New(t, nvmlstub.Device{Memory: 16 * nvmlstub.GiB}, nvmlstub.Device{Memory: 2 * nvmlstub.GiB, NoSensors: true})
	m := mesh.New(t)
	m.Gateway()
	m.Push(mesh.Folder(t, map[string]string{
		"big/model.yaml": dashboardSignature + "gpu: {memory: 6GiB}\n",
		"big/vram.py":    nvmlstub.VRAM,
		"big/model.py":   "import vram\nclass Model:\n    def load(self, context): vram.allocate(5)\n    def predict(self, inputs): return {'y': inputs['x']}\n",
	}))
	replica := m.Start(gpus.With("model", "big")...)
	replica.Await(`msg=serving`)

	page := d.browser.Open(t, m.HTTP+"/#/gpus")
	page.AwaitText(".gpu", "Reserved6 GiB of 16 GiBIn use, by any process5 GiB of 16 GiB")
	page.AwaitText(".gpu", "Utilization40%Power75 WTemperature55 °C")
	page.AwaitText(".gpu tbody", "bigv1pid "+strconv.Itoa(replica.PID())+"6 GiB")
	page.AwaitText(".gpu", "Utilization–Power–Temperature–")
	page.AwaitText(".gpu", "No model holds this GPU")
	page.Visit("#/replicas")
	page.AwaitText("[data-label=GPU]", nvmlstub.Name)
}
