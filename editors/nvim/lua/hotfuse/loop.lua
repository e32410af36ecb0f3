-- Recording a run, verifying fixes, and comparing two runs.
local server = require("hotfuse.server")

local M = {}

local N_ROWS = 12

local function time(micros)
  return math.abs(micros) < 1000 and ("%.0f us"):format(micros) or ("%.2f ms"):format(micros / 1000)
end

--- The rows that changed most and by more than their noise, in the server's order: regressions first.
local function add_table(lines, title, rows, key)
  rows = vim.tbl_filter(function(row)
    return not row.within_noise
  end, rows)
  local sizes = vim.tbl_map(function(row)
    return math.abs(row.change_us_per_step)
  end, rows)
  table.sort(sizes)
  local least, form = sizes[#sizes - N_ROWS + 1] or 0, "%11s %11s %11s  %s"
  vim.list_extend(lines, { "", form:format("change", "before", "after", title) })
  for _, row in ipairs(rows) do
    local change = row.change_us_per_step
    if change ~= 0 and math.abs(change) >= least then
      local signed = (change > 0 and "+" or "") .. time(change)
      table.insert(lines, form:format(signed, time(row.before_us_per_step), time(row.after_us_per_step), row[key]))
    end
  end
end

local function compare(pair)
  server.run("compare", pair, function(comparison)
    local lines = vim.list_extend({ "Before and after, " .. comparison.period, "", comparison.conclusion }, comparison.summary)
    for _, warning in ipairs(comparison.warnings) do
      table.insert(lines, ("Warning: %s."):format(warning))
    end
    add_table(lines, "function", comparison.functions, "function")
    add_table(lines, "operator", comparison.operators, "op")
    if server.given(comparison.htmlPath) then
      vim.list_extend(lines, { "", "The full report (gx opens it): " .. comparison.htmlPath })
    end
    require("hotfuse.checklist").scratch(vim.tbl_map(function(line)
      return (line:gsub("%c", " "))
    end, lines))
    vim.cmd([[syntax match Title /\%1l.*/ | syntax match Removed /^ *+\S* .s/ | syntax match Added /^ *-\S* .s/]])
  end)
end

--- Neovim shows no progress by itself.
function M.show_progress(event)
  local client, progress = vim.lsp.get_client_by_id(event.data.client_id), event.data.params.value
  if client and client.name == "hotfuse" and vim.list_contains({ "Recording", "Verifying" }, progress.title) then
    local text = progress.kind == "end" and progress.message
      or progress.kind ~= "end" and ("%s: %s (:Hotfuse cancel stops it)"):format(progress.title, progress.message or "…")
    if text then
      vim.api.nvim_echo({ { vim.fn.strcharpart("hotfuse: " .. text, 0, vim.v.echospace) } }, false, {})
    end
  end
end

function M.compare()
  compare({})
end

function M.record(command)
  -- The script runs from disk.
  vim.cmd("silent! wall")
  local uri = vim.uri_from_bufnr(0)
  server.run("record", { command = command }, function(recorded)
    server.tell("recorded " .. vim.fn.fnamemodify(recorded.path, ":~:."))
    return server.given(recorded.previous) and compare({ uri = uri, before = recorded.previous, after = recorded.path })
  end, function(error)
    local needs_command = type(error.data) == "table" and error.data.needsCommand
    if needs_command then
      local redacted = server.given(error.data.redactedCommand)
      local prompt = redacted and "Command to record, with its secret in place of <redacted>: " or "Command to record: "
      vim.ui.input({ prompt = prompt, default = redacted or "python train.py" }, function(typed)
        return typed and typed ~= "" and M.record(typed)
      end)
    end
    return needs_command
  end)
end

function M.verify(scope)
  server.run("verify", { all = scope == "all" })
end

return M
