
/*
 * The state file, in the machine's byte order:
 *
 *   | header | frame: every figure | frame: changes | ... | perhaps a partial
 * one |
 *
 * Frames are appended.  The header says how many bytes have reached the disk,
 * which tells a crash in the middle of a write from damage.  A file that has
 * doubled is replaced by a new generation of one frame.  A lock on the
 * directory admits one thread of any process at a time.
 */


#include "store/memory/ngx_http_a2a_mem_state.h"

#include <sys/file.h>


#define NGX_HTTP_A2A_MEM_MAGIC        "a2astate"
#define NGX_HTTP_A2A_MEM_FILE_FORMAT  1
#define NGX_HTTP_A2A_MEM_COMMIT_EVERY 500
#define NGX_HTTP_A2A_MEM_TRUST        1000
#define NGX_HTTP_A2A_MEM_SLACK        (256 * 1024)

#define ngx_http_a2a_mem_checksum(p, size)                                     \
    ngx_crc32_long((u_char *) (p) + sizeof(uint32_t), (size) - sizeof(uint32_t))


/* every format begins with these 48 bytes */
typedef struct {
    uint32_t checksum; /* of the rest */
    uint32_t format;
    u_char   magic[8];
    uint64_t series; /* the same in all generations of one file */
    uint64_t generation;
    uint64_t first_size; /* of the generation */
    uint64_t committed;
} ngx_http_a2a_mem_header_t;


/* the entries follow */
typedef struct {
    uint32_t checksum; /* of the rest, with the entries */
    uint32_t len;
    uint64_t writer;
} ngx_http_a2a_mem_frame_t;


/* how the file compares with what the zone has read of it */
typedef enum {
    NGX_HTTP_A2A_MEM_BEHIND =
        0, /* or missing: it is written again from the zone */
    NGX_HTTP_A2A_MEM_SAME,
    NGX_HTTP_A2A_MEM_REPLACED, /* by the other zone */
    NGX_HTTP_A2A_MEM_UNRELATED /* the zone has none of its figures */
} ngx_http_a2a_mem_relation_e;


typedef struct {
    ngx_http_a2a_mem_saver_t *saver;
    ngx_fd_t                  directory;
    ngx_fd_t                  fd;
    ngx_err_t                 err;

    ngx_http_a2a_mem_state_t  state; /* a copy of the zone's */
    ngx_http_a2a_mem_header_t header;
    ngx_uint_t                relation;
    uint64_t                  end;     /* of the last whole frame */
    ngx_uint_t                replace; /* else append */
    ngx_uint_t                commit;
    ngx_uint_t                durable; /* a worker's first or last sync */
} ngx_http_a2a_mem_sync_t;


#define ngx_http_a2a_mem_fault(cause, remedy)                                  \
    {                                                                          \
        ngx_string(                                                            \
            "Budgets cannot be kept, as the server's state file " cause),      \
            cause, remedy                                                      \
    }

static const struct {
    ngx_str_t   sentence; /* for clients */
    const char *cause;
    const char *remedy;
} ngx_http_a2a_mem_faults[] = {
    [NGX_HTTP_A2A_MEM_UNREAD] =
        ngx_http_a2a_mem_fault("has yet to be read", ""),
    [NGX_HTTP_A2A_MEM_DAMAGED] = ngx_http_a2a_mem_fault(
        "is damaged", "restore it, or delete it to start every budget afresh"),
    [NGX_HTTP_A2A_MEM_NEWER] = ngx_http_a2a_mem_fault(
        "is in the format of another release",
        "run that release, or delete the file to start every budget afresh"),
    [NGX_HTTP_A2A_MEM_UNWRITABLE] = ngx_http_a2a_mem_fault(
        "cannot be written",
        "give \"a2a_state_path\" a directory that the workers can write to")
};


ngx_str_t
ngx_http_a2a_mem_state_fault(ngx_http_a2a_mem_t *m)
{
    return ngx_http_a2a_mem_faults[m->sh->state.fault].sentence;
}


static ngx_uint_t
ngx_http_a2a_mem_failed(ngx_http_a2a_mem_sync_t *s, ngx_err_t err)
{
    s->err = err;

    return NGX_HTTP_A2A_MEM_UNWRITABLE;
}


/* both set ngx_errno if they fail */

static ngx_int_t
ngx_http_a2a_mem_pread(ngx_fd_t fd, void *data, size_t len, off_t at)
{
    ssize_t n;

    n = pread(fd, data, len, at);

    if (n >= 0) {
        ngx_set_errno(EIO);
    }

    return n == (ssize_t) len ? NGX_OK : NGX_ERROR;
}


static ngx_int_t
ngx_http_a2a_mem_pwrite(ngx_fd_t fd, void *data, size_t len, off_t at)
{
    size_t  done;
    ssize_t n;

    for (done = 0; done < len; done += n) {
        n = pwrite(fd, (u_char *) data + done, len - done, at + done);
        if (n == -1) {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


/* takes the first frame off "rest"; NGX_ERROR if there is no whole one */

static ngx_int_t
ngx_http_a2a_mem_frame_read(ngx_str_t *rest, ngx_http_a2a_mem_frame_t *frame,
                            ngx_str_t *entries)
{
    if (rest->len < sizeof(*frame)) {
        return NGX_ERROR;
    }

    ngx_memcpy(frame, rest->data, sizeof(*frame));

    if (frame->len > rest->len - sizeof(*frame)) {
        return NGX_ERROR;
    }

    entries->data = rest->data + sizeof(*frame);
    entries->len = frame->len;

    rest->data = entries->data + entries->len;
    rest->len -= sizeof(*frame) + entries->len;

    return NGX_OK;
}


/* reads the intact frames from "from" on into the saver's "in" */

static ngx_uint_t
ngx_http_a2a_mem_read_frames(ngx_http_a2a_mem_sync_t *s, uint64_t from,
                             uint64_t size)
{
    ngx_str_t                rest, entries;
    ngx_http_a2a_buf_t      *in;
    ngx_http_a2a_mem_frame_t frame;

    in = &s->saver->in;
    s->end = from;

    if (size - from > in->max) {
        return NGX_HTTP_A2A_MEM_DAMAGED;
    }

    rest.len = size - from;
    rest.data = ngx_http_a2a_buf_reserve(in, rest.len);

    if (rest.data == NULL) {
        return ngx_http_a2a_mem_failed(s, NGX_ENOMEM);
    }

    if (rest.len
        && ngx_http_a2a_mem_pread(s->fd, rest.data, rest.len, from) != NGX_OK)
    {
        return ngx_http_a2a_mem_failed(s, ngx_errno);
    }

    while (ngx_http_a2a_mem_frame_read(&rest, &frame, &entries) == NGX_OK
           && frame.checksum
                  == ngx_http_a2a_mem_checksum(entries.data - sizeof(frame),
                                               sizeof(frame) + entries.len)
           && ngx_http_a2a_mem_entries_valid(&entries))
    {
        s->end = size - rest.len;
    }

    if (s->end < s->header.committed) {
        return NGX_HTTP_A2A_MEM_DAMAGED;
    }

    in->str.len = s->end - from;
    s->replace = (s->end < size);

    return NGX_HTTP_A2A_MEM_NO_FAULT;
}


static ngx_uint_t
ngx_http_a2a_mem_read_file(ngx_http_a2a_mem_sync_t *s)
{
    uint64_t                   size;
    ngx_file_info_t            info;
    ngx_http_a2a_mem_header_t *h;

    h = &s->header;

    s->fd = openat(s->directory, (char *) s->saver->name, O_RDWR | O_CLOEXEC);

    if (s->fd == NGX_INVALID_FILE && ngx_errno == NGX_ENOENT) {
        return NGX_HTTP_A2A_MEM_NO_FAULT;
    }

    if (s->fd == NGX_INVALID_FILE || ngx_fd_info(s->fd, &info) == -1) {
        return ngx_http_a2a_mem_failed(s, ngx_errno);
    }

    size = ngx_file_size(&info);

    if (ngx_http_a2a_mem_pread(s->fd, h, sizeof(*h), 0) != NGX_OK
        || ngx_memcmp(h->magic, NGX_HTTP_A2A_MEM_MAGIC, sizeof(h->magic)) != 0
        || h->checksum != ngx_http_a2a_mem_checksum(h, sizeof(*h)))
    {
        return NGX_HTTP_A2A_MEM_DAMAGED;
    }

    if (h->format != NGX_HTTP_A2A_MEM_FILE_FORMAT) {
        return NGX_HTTP_A2A_MEM_NEWER;
    }

    if (h->series != s->state.series) {
        s->relation = NGX_HTTP_A2A_MEM_UNRELATED;

    } else if (h->generation > s->state.generation) {
        s->relation = NGX_HTTP_A2A_MEM_REPLACED;

    } else if (h->generation == s->state.generation && size >= s->state.read) {
        s->relation = NGX_HTTP_A2A_MEM_SAME;

        return ngx_http_a2a_mem_read_frames(s, s->state.read, size);

    } else {
        return NGX_HTTP_A2A_MEM_NO_FAULT;
    }

    return ngx_http_a2a_mem_read_frames(s, sizeof(*h), size);
}


/* with the lock: applies what was read, and fills "out" with what to write */

static void
ngx_http_a2a_mem_exchange(ngx_http_a2a_mem_sync_t *s)
{
    ngx_str_t                 rest, entries;
    ngx_http_a2a_buf_t       *out;
    ngx_http_a2a_mem_t       *m;
    ngx_http_a2a_mem_frame_t  frame = { 0, 0, 0 };
    ngx_http_a2a_mem_state_t *state;

    m = &s->saver->m;
    out = &s->saver->out;
    state = &m->sh->state;

    ngx_http_a2a_mem_dirty(m, 1);

    if (s->relation == NGX_HTTP_A2A_MEM_REPLACED) {
        ngx_http_a2a_mem_entries_unapply(m, out);
    }

    ngx_http_a2a_buf_add(out, &frame, sizeof(frame));

    rest = s->saver->in.str;

    while (ngx_http_a2a_mem_frame_read(&rest, &frame, &entries) == NGX_OK) {

        /* its writer may have died before recording a frame as read */

        if (s->relation != NGX_HTTP_A2A_MEM_SAME
            || frame.writer != state->writer) {
            ngx_http_a2a_mem_entries_apply(m, &entries);
        }
    }

    if (s->relation != NGX_HTTP_A2A_MEM_BEHIND) {
        state->series = s->header.series;
        state->generation = s->header.generation;
        state->read = s->end;

    } else if (state->series == 0) {
        state->series = state->writer | 1;
    }

    s->replace |= s->relation == NGX_HTTP_A2A_MEM_BEHIND
                  || s->relation == NGX_HTTP_A2A_MEM_UNRELATED
                  || state->incomplete || state->writing
                  || s->end / 2 > s->header.first_size + NGX_HTTP_A2A_MEM_SLACK;

    ngx_http_a2a_mem_entries_take(m, out, s->replace);

    state->writing = 1;

    if (m->sh->now >= state->next_commit) {
        state->next_commit = m->sh->now + NGX_HTTP_A2A_MEM_COMMIT_EVERY;
        s->commit = 1;
    }

    s->state = *state;
}


static ngx_int_t
ngx_http_a2a_mem_write_header(ngx_http_a2a_mem_sync_t *s)
{
    ngx_http_a2a_mem_header_t *h = &s->header;

    h->committed = s->end;
    h->checksum = ngx_http_a2a_mem_checksum(h, sizeof(*h));

    return ngx_http_a2a_mem_pwrite(s->fd, h, sizeof(*h), 0);
}


static ngx_int_t
ngx_http_a2a_mem_write_frame(ngx_http_a2a_mem_sync_t *s)
{
    ngx_str_t                *out;
    ngx_http_a2a_mem_frame_t *frame;

    out = &s->saver->out.str;

    if (out->len == sizeof(*frame)) {
        return NGX_OK;
    }

    frame = (ngx_http_a2a_mem_frame_t *) out->data;
    frame->len = out->len - sizeof(*frame);
    frame->writer = s->state.writer;
    frame->checksum = ngx_http_a2a_mem_checksum(frame, out->len);

    s->end += out->len;

    return ngx_http_a2a_mem_pwrite(s->fd, frame, out->len, s->end - out->len);
}


static ngx_uint_t
ngx_http_a2a_mem_append_file(ngx_http_a2a_mem_sync_t *s)
{
    if (ngx_http_a2a_mem_write_frame(s) != NGX_OK
        || (s->commit && s->header.committed < s->end
            && (fdatasync(s->fd) == -1
                || ngx_http_a2a_mem_write_header(s) != NGX_OK)))
    {
        return ngx_http_a2a_mem_failed(s, ngx_errno);
    }

    return NGX_HTTP_A2A_MEM_NO_FAULT;
}


static ngx_uint_t
ngx_http_a2a_mem_replace_file(ngx_http_a2a_mem_sync_t *s)
{
    char                      *name, *temporary;
    ngx_http_a2a_mem_header_t *h;

    name = (char *) s->saver->name;
    temporary = (char *) s->saver->temporary;

    h = &s->header;
    h->format = NGX_HTTP_A2A_MEM_FILE_FORMAT;
    ngx_memcpy(h->magic, NGX_HTTP_A2A_MEM_MAGIC, sizeof(h->magic));
    h->series = s->state.series;
    h->generation = ++s->state.generation;
    h->first_size = s->saver->out.str.len;

    s->end = sizeof(*h);

    if (s->fd != NGX_INVALID_FILE) {
        (void) ngx_close_file(s->fd);
    }

    (void) unlinkat(s->directory, temporary, 0);

    s->fd = openat(s->directory, temporary,
                   O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (s->fd == NGX_INVALID_FILE || ngx_http_a2a_mem_write_frame(s) != NGX_OK
        || ngx_http_a2a_mem_write_header(s) != NGX_OK || fdatasync(s->fd) == -1
        || renameat(s->directory, temporary, s->directory, name) == -1)
    {
        return ngx_http_a2a_mem_failed(s, ngx_errno);
    }

    /* not every file system supports this */
    (void) fsync(s->directory);

    return NGX_HTTP_A2A_MEM_NO_FAULT;
}


/* takes the lock, unless the zone has been reset or given another file */

static ngx_uint_t
ngx_http_a2a_mem_resume(ngx_http_a2a_mem_sync_t *s)
{
    ngx_http_a2a_mem_t *m = &s->saver->m;

    ngx_http_a2a_mem_lock(m);

    if (m->sh->state.writer == s->state.writer) {
        return 1;
    }

    ngx_http_a2a_mem_unlock(m);

    return 0;
}


/* returns the fault, if any */

static ngx_uint_t
ngx_http_a2a_mem_sync_file(ngx_http_a2a_mem_sync_t *s)
{
    ngx_uint_t fault;

    fault = ngx_http_a2a_mem_read_file(s);

    if (fault == NGX_HTTP_A2A_MEM_DAMAGED && s->state.series) {
        ngx_log_error(NGX_LOG_WARN, ngx_cycle->log, 0,
                      "a2a: \"%V/%s\" is damaged, and is written again from "
                      "memory",
                      &s->saver->directory, s->saver->name);

        s->relation = NGX_HTTP_A2A_MEM_BEHIND;

    } else if (fault) {
        return fault;
    }

    if (!ngx_http_a2a_mem_resume(s)) {
        return NGX_HTTP_A2A_MEM_UNREAD;
    }

    ngx_http_a2a_mem_exchange(s);
    ngx_http_a2a_mem_unlock(&s->saver->m);

    if (s->saver->out.failed) {
        return ngx_http_a2a_mem_failed(s, NGX_ENOMEM);
    }

    return s->replace ? ngx_http_a2a_mem_replace_file(s)
                      : ngx_http_a2a_mem_append_file(s);
}


static ngx_int_t
ngx_http_a2a_mem_sync_end(ngx_http_a2a_mem_sync_t *s, ngx_uint_t fault)
{
    ngx_uint_t                before;
    ngx_http_a2a_mem_saver_t *saver;
    ngx_http_a2a_mem_state_t *state;

    saver = s->saver;
    state = &saver->m.sh->state;

    if (!ngx_http_a2a_mem_resume(s)) {
        return NGX_AGAIN;
    }

    before = state->fault;

    /*
     * This worker may be out of descriptors, or of the user before a reload,
     * while others keep the file.
     */

    if (fault == NGX_HTTP_A2A_MEM_UNWRITABLE && !before
        && saver->m.sh->now < state->trusted)
    {
        ngx_http_a2a_mem_unlock(&saver->m);

        if (s->durable) {
            ngx_log_error(NGX_LOG_WARN, ngx_cycle->log, s->err,
                          "a2a: this worker could not write \"%V/%s\"",
                          &saver->directory, saver->name);
        }

        return NGX_ERROR;
    }

    state->fault = fault;

    if (!fault) {
        state->trusted = saver->m.sh->now + NGX_HTTP_A2A_MEM_TRUST;
        state->generation = s->state.generation;
        state->read = s->end;
        state->writing = 0;
    }

    ngx_http_a2a_mem_unlock(&saver->m);

    if (fault && fault != before) {
        ngx_log_error(NGX_LOG_ERR, ngx_cycle->log, s->err,
                      "a2a: \"%V/%s\" %s, so sends under a budget are refused; "
                      "%s",
                      &saver->directory, saver->name,
                      ngx_http_a2a_mem_faults[fault].cause,
                      ngx_http_a2a_mem_faults[fault].remedy);

    } else if (!fault && before > NGX_HTTP_A2A_MEM_UNREAD) {
        ngx_log_error(NGX_LOG_NOTICE, ngx_cycle->log, 0,
                      "a2a: budgets are kept in \"%V/%s\" again",
                      &saver->directory, saver->name);
    }

    return fault ? NGX_ERROR : NGX_OK;
}


ngx_int_t
ngx_http_a2a_mem_sync(ngx_http_a2a_mem_saver_t *saver, ngx_uint_t durable)
{
    ngx_int_t               rc;
    ngx_http_a2a_mem_sync_t s;

    ngx_memzero(&s, sizeof(ngx_http_a2a_mem_sync_t));

    s.saver = saver;
    s.commit = durable;
    s.durable = durable;
    s.fd = NGX_INVALID_FILE;
    s.directory = open((char *) saver->directory.data,
                       O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (s.directory == NGX_INVALID_FILE
        || flock(s.directory, LOCK_EX | LOCK_NB) == -1)
    {
        s.err = ngx_errno;
    }

    ngx_http_a2a_mem_lock(&saver->m);
    s.state = saver->m.sh->state;
    ngx_http_a2a_mem_unlock(&saver->m);

    /* newer workers may have another file, and shortages of descriptors end */

    if (s.state.file != saver->file) {
        rc = NGX_OK;

    } else if (s.err == NGX_EAGAIN || s.err == NGX_EMFILE) {
        rc = NGX_AGAIN;

    } else {
        rc = ngx_http_a2a_mem_sync_end(&s,
                                       s.err ? NGX_HTTP_A2A_MEM_UNWRITABLE
                                             : ngx_http_a2a_mem_sync_file(&s));
    }

    if (s.fd != NGX_INVALID_FILE) {
        (void) ngx_close_file(s.fd);
    }

    if (s.directory != NGX_INVALID_FILE) {
        (void) ngx_close_file(s.directory);
    }

    ngx_http_a2a_buf_reset(&saver->in);
    ngx_http_a2a_buf_reset(&saver->out);

    return rc;
}
