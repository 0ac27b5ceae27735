// Package webhook tells callers' servers that their tasks have finished. Requests
// are signed as the Standard Webhooks specification describes.
package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
)

const (
	// Parallel bounds the deliveries that one gateway has under way.
	Parallel     = 32
	maxURLLength = 2048
	minSecret    = 16
	callTimeout  = 10 * time.Second
	giveUpAfter  = 24 * time.Hour
	firstPause   = time.Second
	maxPause     = time.Hour
	secretPrefix = "whsec_"
)

// Sender delivers notices to the hosts that the operator has listed.
type Sender struct {
	hosts  []string
	key    []byte
	client *http.Client
	log    *slog.Logger
}

// NewSender makes a sender for hosts, each a name with or without a port. With no hosts it refuses every URL.
func NewSender(hosts []string, secret string, log *slog.Logger) (*Sender, error) {
	for _, host := range hosts {
		if parsed, err := url.Parse("//" + host); err != nil || parsed.Host != host || host == "" {
			return nil, fmt.Errorf("--webhook-host is %q; give a host or host:port, without scheme or path", host)
		}
	}
	key := []byte(secret)
	if encoded, ok := strings.CutPrefix(secret, secretPrefix); ok {
		var err error
		// Tools that make secrets often leave the padding out.
		key, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "=\r\n"))
		if err != nil {
			return nil, fmt.Errorf("--webhook-secret starts with %s, but the rest is not base64 with + and /; `openssl rand -base64 32` makes some", secretPrefix)
		}
	}
	if len(hosts) > 0 && len(key) < minSecret {
		return nil, fmt.Errorf("--webhook-host needs a --webhook-secret of at least %d bytes to sign with", minSecret)
	}
	client := &http.Client{
		Timeout: callTimeout, Transport: http.DefaultTransport.(*http.Transport).Clone(),
		// A redirect could lead to a host that is not listed.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return &Sender{hosts: hosts, key: key, client: client, log: log}, nil
}

// Enabled reports whether any host is listed.
func (s *Sender) Enabled() bool { return len(s.hosts) > 0 }

// Close releases idle connections.
func (s *Sender) Close() { s.client.CloseIdleConnections() }

// Check refuses a URL that may not be called. A listed host without a port allows the scheme's own port only.
func (s *Sender) Check(address string) error {
	parsed, err := url.Parse(address)
	if err != nil || len(address) > maxURLLength || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return infer.Errorf(infer.InvalidInput, "webhook must be an http or https URL of up to %d bytes", maxURLLength)
	}
	if !slices.ContainsFunc(s.hosts, func(host string) bool { return strings.EqualFold(host, parsed.Host) }) {
		return infer.Errorf(infer.Forbidden, "webhooks to %.200q are not allowed; the operator lists hosts with --webhook-host", parsed.Host)
	}
	return nil
}

// Deliver returns 0 when it is done with a notice, and otherwise when to try again.
func (s *Sender) Deliver(ctx context.Context, notice task.Notice) time.Duration {
	// The list is checked again: it may have changed, and another gateway's may differ.
	err := s.Check(notice.URL)
	if err == nil {
		err = s.post(ctx, notice)
	}
	if err == nil {
		return 0
	}
	age := time.Since(notice.Status.FinishedAt)
	if age.Abs() > giveUpAfter {
		s.log.Error("giving up on a webhook", "task", notice.Status.ID, "error", err)
		return 0
	}
	s.log.Warn("a webhook failed and will be sent again", "task", notice.Status.ID, "error", err)
	// Pausing for about the notice's age doubles the pause each time, with nothing to remember.
	longest := min(max(age, firstPause), maxPause)
	return longest/2 + rand.N(longest/2)
}

func (s *Sender) post(ctx context.Context, notice task.Notice) error {
	if notice.Status.Client != "" {
		notice.Status = notice.Status.ForClient()
	}
	body, err := json.Marshal(notice.Status)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, notice.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	// The specification keeps dots out of ids, since they separate the signed parts.
	id, timestamp := strings.ReplaceAll(notice.ID, ".", "~"), strconv.FormatInt(time.Now().Unix(), 10)
	signature := hmac.New(sha256.New, s.key)
	fmt.Fprintf(signature, "%s.%s.%s", id, timestamp, body)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Webhook-Id", id)
	request.Header.Set("Webhook-Timestamp", timestamp)
	request.Header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(signature.Sum(nil)))
	response, err := s.client.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err // The URL may hold a token, which must stay out of the log.
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered %d", request.URL.Host, response.StatusCode)
	}
	return nil
}
