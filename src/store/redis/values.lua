-- Named values, conversations and rates.  A conversation is one string of
-- entries, each after its length.  "rate:PERIOD:KEY" has the uses of a window,
-- then the serial number and the worker of the last, and expires when it ends.
--
-- get       in:  key
--           out: { OK, value }; NOT_FOUND
-- put       in:  key, timeout, compare, expected; the value
--           out: OK; { CONFLICT, the old value }; FULL
-- remember  in:  key, timeout, most entries, most bytes, payer; the entry,
--                after its length
--           out: OK; FULL
-- recall    in:  key
--           out: { OK, the conversation }
-- rate      in:  key, limit, period
--           out: OK; CONFLICT with the time to wait; FULL

local batch = ...

local call, parse, prefix = redis.call, struct.unpack, batch.prefix

local OK, NOT_FOUND, CONFLICT, FULL = "\0", "\1", "\3", "\5"

local conversations = prefix .. "conversation:"

local WINDOW = ">I6I6s"

local values = {}

local function get(key)
    local value = call("GET", key)

    batch.work = batch.work + (value and #value / 300 or 0)

    return value
end

-- The timeout is decimal text.
local function set(key, value, timeout, ...)
    if value == "" then
        return call("DEL", key)
    end

    if timeout == "0" then
        return call("SET", key, value, ...)
    end

    return call("SET", key, value, "PX", timeout, ...)
end

function values.get(fields, position)
    local value = get(prefix .. "value:" .. parse(">I4c0", fields, position))

    return value and { OK, value } or NOT_FOUND
end

function values.put(fields, position, value)
    local name, timeout, compare, expected =
        parse(">I4c0sBI4c0", fields, position)

    local key = prefix .. "value:" .. name
    local old = get(key)

    if compare == 1 and old and old ~= expected and old ~= value then
        return { CONFLICT, old }
    end

    if batch.refusing and not old and value ~= "" then
        return FULL
    end

    set(key, value, timeout)

    return OK
end

function values.remember(fields, position, text)
    local name, timeout, most, most_bytes, payer =
        parse(">I4c0sI6I6I4c0", fields, position)

    local refused = batch.near_limit(#text)
                    and batch.part("room").refuses(payer, #text, true)
                    or batch.refusing and FULL

    if refused then
        return refused
    end

    if batch.repeated() then
        return OK
    end

    if batch.limited() then
        batch.part("room").count(payer, #text, batch.now() + timeout)
    end

    local key = conversations .. name

    if #text - 4 <= most_bytes and set(key, text, timeout, "NX") then
        return OK
    end

    text = (get(key) or "") .. text

    local count, at = 0, 1

    while at <= #text do
        count, at = count + 1, at + 4 + parse(">I4", text, at)
    end

    at = 1

    while count > most or #text - at + 1 - 4 * count > most_bytes do
        count, at = count - 1, at + 4 + parse(">I4", text, at)
    end

    set(key, text:sub(at), timeout)

    return OK
end

function values.recall(fields, position)
    local name = parse(">I4c0", fields, position)

    return { OK, get(conversations .. name) or "" }
end

function values.rate(fields, position)
    local name, limit, period = parse(">I4c0I6s", fields, position)
    local key = prefix .. "rate:" .. period .. ":" .. name
    local left = call("PTTL", key)
    local uses, serial, worker = 0, 0, ""

    if left > 0 then
        uses, serial, worker = parse(WINDOW, call("GET", key))
    end

    -- A use whose reply was lost may itself have filled the window.
    if worker == batch.me and batch.serial <= serial then
        return OK
    end

    if uses >= limit then
        return CONFLICT .. struct.pack(">I6", left > 0 and left or period)
    end

    if batch.refusing and uses == 0 then
        return FULL
    end

    if batch.repeated() then
        return OK
    end

    local window = struct.pack(WINDOW, uses + 1, batch.serial, batch.me)

    if uses == 0 then
        call("SET", key, window, "PX", period)
    else
        call("SET", key, window, "KEEPTTL")
    end

    return OK
end

return values
