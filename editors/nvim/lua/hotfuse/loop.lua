-- Records a run, verifies fixes, and compares two runs.
local server = require("hotfuse.server")

local M = {}

local ROW_FORMAT = "%11s %11s %11s  %s"

local function time(micros)
  if math.abs(micros) < 1000 then
    return ("%.0f us"):format(micros)
  end
  return ("%.2f ms"):format(micros / 1000)
end

--- The gains and then the losses, each with the largest first. The server gives the largest gain last.
local function gains_first(rows)
  local sorted = {}
  for _, row in ipairs(rows) do
    table.insert(sorted, row.change_us_per_step < 0 and 1 or #sorted + 1, row)
  end
  return sorted
end

--- Adds the rows that the server chose. `key` is the field that holds a row's name.
local function add_table(lines, title, rows, key)
  vim.list_extend(lines, { "", ROW_FORMAT:format("change", "before", "after", title) })
  for _, row in ipairs(gains_first(rows)) do
    local sign = row.change_us_per_step > 0 and "+" or ""
    local change = sign .. time(row.change_us_per_step)
    local before = time(row.before_us_per_step)
    local after = time(row.after_us_per_step)
    table.insert(lines, ROW_FORMAT:format(change, before, after, row[key]))
  end
end

local function show_comparison(comparison)
  local lines = { "Before and after, " .. comparison.period, "", comparison.conclusion }
  vim.list_extend(lines, comparison.summary)
  for _, warning in ipairs(comparison.warnings) do
    table.insert(lines, ("Warning: %s."):format(warning))
  end
  add_table(lines, "function", comparison.largest.functions, "function")
  add_table(lines, "operator", comparison.largest.operators, "op")
  if server.given(comparison.htmlPath) then
    vim.list_extend(lines, { "", "The full report (gx opens it): " .. comparison.htmlPath })
  end
  require("hotfuse.checklist").scratch(lines)
  vim.cmd([[syntax match Title /\%1l.*/]])
  vim.cmd([[syntax match Removed /^ *+\S* .s/]])
  vim.cmd([[syntax match Added /^ *-\S* .s/]])
end

--- Echoes the progress of a recording or a verification, because Neovim shows none by itself.
function M.show_progress(event)
  local client = vim.lsp.get_client_by_id(event.data.client_id)
  local progress = event.data.params.value
  local is_ours = client and client.name == "hotfuse"
  if not is_ours or not vim.list_contains({ "Recording", "Verifying" }, progress.title) then
    return
  end
  local text = progress.message
  if progress.kind ~= "end" then
    text = ("%s: %s (:Hotfuse cancel stops it)"):format(progress.title, text or "…")
  end
  if text then
    -- A longer message would make Neovim ask the user to press Enter.
    vim.api.nvim_echo({ { vim.fn.strcharpart("hotfuse: " .. text, 0, vim.v.echospace) } }, false, {})
  end
end

function M.compare()
  server.run("compare", {}, show_comparison)
end

--- Asks for a command and passes it to `run`, if `error` says that the server has none.
function M.ask_for_command(error, verb, run)
  if type(error.data) ~= "table" or not error.data.needsCommand then
    return false
  end
  local question = { prompt = ("Command to %s: "):format(verb), default = "python train.py" }
  if server.given(error.data.redactedCommand) then
    question.prompt = ("Command to %s, with its secret in place of <redacted>: "):format(verb)
    question.default = error.data.redactedCommand
  end
  vim.ui.input(question, function(typed)
    if typed and typed ~= "" then
      run(typed)
    end
  end)
  return true
end

function M.record(command)
  -- The script runs from disk, so unsaved edits must be saved first.
  vim.cmd("silent! wall")
  local uri = vim.uri_from_bufnr(0)
  server.run("record", { command = command }, function(recorded)
    server.tell("recorded " .. vim.fn.fnamemodify(recorded.path, ":~:."))
    if server.given(recorded.previous) then
      server.run("compare", { uri = uri, before = recorded.previous, after = recorded.path }, show_comparison)
    end
  end, function(error)
    return M.ask_for_command(error, "record", M.record)
  end)
end

function M.verify(scope)
  server.run("verify", { all = scope == "all" })
end

return M
