package onnx

// #include <pthread.h>
// #include "capi.h"
//
// typedef struct {
//   const api *api;
//   pthread_mutex_t lock;
//   pthread_cond_t changed;
//   // wanted is how many threads are to sleep. sent counts the empty runs that have not returned, and asleep those that have begun.
//   int wanted, sent, asleep;
// } parking;
//
// // sending is set in a thread that starts empty runs. ONNX Runtime gives it such a run itself if a helper's queue is full.
// static __thread int sending;
//
// static parking *new_parking(const api *a) {
//   parking *p = calloc(1, sizeof *p);
//   if (!p) return NULL;
//   p->api = a;
//   pthread_mutex_init(&p->lock, NULL);
//   pthread_cond_init(&p->changed, NULL);
//   return p;
// }
//
// static void park(void *data, value **outputs, size_t count, status *s) {
//   parking *p = data;
//   if (s) release_status(p->api, s);
//   pthread_mutex_lock(&p->lock);
//   p->asleep++;
//   while (!sending && p->wanted > 0) pthread_cond_wait(&p->changed, &p->lock);
//   p->asleep--;
//   p->sent--;
//   pthread_cond_broadcast(&p->changed);
//   pthread_mutex_unlock(&p->lock);
// }
//
// static void set_parked(parking *p, void *session, int threads) {
//   pthread_mutex_lock(&p->lock);
//   int missing = threads > p->sent ? threads - p->sent : 0;
//   p->wanted = threads;
//   p->sent += missing;
//   if (threads == 0) pthread_cond_broadcast(&p->changed);
//   pthread_mutex_unlock(&p->lock);
//   sending = 1;
//   while (missing-- > 0) {
//     status *s = run_nothing(p->api, session, park, p);
//     if (s) park(p, NULL, 0, s);
//   }
//   sending = 0;
// }
//
// static int count_parked(parking *p) {
//   pthread_mutex_lock(&p->lock);
//   int asleep = p->asleep;
//   pthread_mutex_unlock(&p->lock);
//   return asleep;
// }
//
// static void free_parking(parking *p) {
//   pthread_mutex_lock(&p->lock);
//   while (p->sent > 0) pthread_cond_wait(&p->changed, &p->lock);
//   pthread_mutex_unlock(&p->lock);
//   pthread_cond_destroy(&p->changed);
//   pthread_mutex_destroy(&p->lock);
//   free(p);
// }
import "C"

import (
	"errors"
	"unsafe"
)

// helpers are the threads of a session's pool, which take parts of each large operator off the thread that runs it.
//
// They are what makes a lone run quick. Once there is a run for each CPU they only cost: a helper then takes a CPU from
// another run, and its own run spins at the end of the operator until the helper has had its turn. But the pool's size is
// fixed at load, and a second session without a pool would be a second copy of the weights. (Sessions share packed weights
// only if the caller supplies the unpacked ones, and keeps them.)
//
// So helpers are parked. RunAsync calls back on a thread of the pool, and the callback of an empty run sleeps there until it
// is released. A run never waits for a parked helper, since it takes back the parts that nobody has started. All are parked or
// none, because a run leaves it to one helper to call the others, and would get no help if that one slept.
type helpers struct {
	parking *C.parking
	session unsafe.Pointer
	count   int
}

func newHelpers(s *session, count int) (helpers, error) {
	parking := C.new_parking(s.api.c)
	if parking == nil {
		return helpers{}, errors.New("out of memory")
	}
	return helpers{parking: parking, session: s.handle, count: count}, nil
}

// park and release return at once, and the threads follow. They must not be called concurrently.
func (h helpers) park() { C.set_parked(h.parking, h.session, C.int(h.count)) }

func (h helpers) release() { C.set_parked(h.parking, h.session, 0) }

func (h helpers) parked() int { return int(C.count_parked(h.parking)) }

// close waits for the empty runs, which must end before their session does.
func (h helpers) close() {
	h.release()
	C.free_parking(h.parking)
}
